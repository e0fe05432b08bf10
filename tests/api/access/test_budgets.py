"""Keys that expire or have a CPU budget, and what a key can learn about itself."""

import datetime
import json
import sqlite3

from api.access.support import cli, new_key, rules

import harness

BURN = "while :; do :; done"


def from_now(seconds):
    return (datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=seconds)).isoformat()


def update(server, user, **changes):
    return server.call("PATCH", f"/v1/keys/{user.about.key_id}", changes)


def test_a_key_reads_its_own_grants_and_use_even_if_all_else_is_denied(server):
    policy = rules("deny", create_sandbox={}, delete_sandbox={})
    user = new_key(server, policy=policy, quotas={"sandboxes": 3})
    with user.sandbox(limits={"memory_mb": 300, "disk_mb": 20}):
        me = json.loads(cli(user, "keys", "show", check=True).stdout)
    assert (me["key_id"], me["policy"], me["quotas"]) == (user.about.key_id, policy, {"sandboxes": 3})
    assert [me["use"][name] for name in ("sandboxes", "memory_mb", "disk_mb")] == [1, 300, 20] and "key" not in me
    assert json.loads(cli(server, "keys", "show", user.about.key_id).stdout)["use"]["sandboxes"] == 0
    assert server.call("GET", "/v1/me").admin
    update(server, user, policy=rules(get_me={"action": "deny"}))
    assert user.refusal("GET", "/v1/me").code == "policy_denied"


def test_quotas_and_expiry_can_be_lifted_one_by_one(server):
    flags = ["--sandboxes", "2", "--memory-mb", "500", "--cpu-s", "1.5", "--expires", "2d"]
    made = json.loads(cli(server, "keys", "create", "lifted", "--json", *flags, check=True).stdout)
    assert from_now(47 * 3600) < made["expires_at"] < from_now(49 * 3600)
    kept = json.loads(cli(server, "keys", "update", "lifted", "--sandboxes", "none").stdout)
    assert (kept["quotas"], kept["expires_at"]) == ({"memory_mb": 500, "cpu_s": 1.5}, made["expires_at"])
    flags = ["--memory-mb", "none", "--cpu-s", "none", "--expires", "never"]
    lifted = json.loads(cli(server, "keys", "update", "lifted", *flags).stdout)
    assert (lifted["quotas"], lifted["expires_at"]) == ({}, None)
    for flags, said in [
        (["--sandboxes", "0"], "or none to lift"),
        (["--expires", "soon"], "must be a date"),
        (["--expires", "2020-01-01"], "in the past"),
        (["--cpu-per", "week"], "month"),
    ]:
        done = cli(server, "keys", "create", *flags)
        assert done.returncode == 2 and said in done.stderr, done


def test_a_second_key_of_one_name_draws_a_warning(server):
    first = new_key(server, name="shared").about
    second = cli(server, "keys", "create", "shared")
    assert first.notices == [] and second.returncode == 0 and f"{first.key_id} has this name too" in second.stderr
    assert first.key_id in cli(server, "keys", "update", "shared", "--sandboxes", "1").stderr
    assert update(server, new_key(server), name="shared").notice_codes == ["key_name_shared"]


def test_an_expired_key_is_stopped_and_loses_nothing(server):
    user = new_key(server, expires_at=from_now(3600))
    with user.sandbox() as sandbox:
        sandbox.put("kept", b"1")
        with sandbox.stream("exec", command="echo started; sleep 600") as events:
            next(events)
            update(server, user, expires_at=from_now(0))
            assert user.refusal("GET", "/v1/me").code == "key_expired"
            assert "key_stopped" in list(events)[-1].notice_codes
        harness.wait_until(lambda: server.call("GET", sandbox.path).state == "sleeping")
        update(server, user, expires_at=None)
        assert sandbox.get("kept") == (200, b"1")


def test_a_budget_stops_a_run_and_then_refuses_code_only(server):
    user = new_key(server)
    with user.sandbox() as sandbox:
        sandbox.run("x = 42; open('kept', 'w').write('1')")
        budget_s = user.call("GET", "/v1/me").use["cpu_s"] + 0.3
        update(server, user, quotas={"cpu_s": budget_s})
        reply = sandbox.run("while True: pass")
        assert "CPU budget" in reply.notices[reply.notice_codes.index("key_stopped")] and not reply.timed_out
        assert user.call("GET", "/v1/me").use["cpu_s"] >= budget_s
        for path, body in [(f"{sandbox.path}/run", {"code": "x"}), ("/v1/jobs", {"language": "bash", "code": ":"})]:
            refusal = user.refusal("POST", path, body)
            assert (refusal.status, refusal.code) == (403, "quota_exceeded")
        assert sandbox.get("kept") == (200, b"1")
        update(server, user, quotas={})
        assert sandbox.run("x").text == "42"


def test_a_budget_reaches_programs_that_belong_to_no_call(server):
    user = new_key(server, quotas={"cpu_s": 0.3})
    with user.sandbox() as sandbox:
        assert sandbox.exec(f"echo 1 > kept; ({BURN}) > /dev/null 2>&1 &").exit_code == 0
        harness.wait_until(lambda: user.call("GET", sandbox.path).state == "sleeping")
        assert sandbox.get("kept") == (200, b"1\n")


def test_use_outlasts_a_restart_and_starts_again_with_its_period(serve, tmp_path):
    job = {"language": "bash", "code": BURN, "limits": {"cpu_s": 0.1}}
    with harness.start_server(state_dir=tmp_path) as first:
        daily, monthly, ever = (
            new_key(first, quotas={"cpu_s": 0.05, "cpu_per": per}) for per in ["day", "month", "ever"]
        )
        for user in (daily, monthly, ever):
            user.call("POST", "/v1/jobs", job)
    with sqlite3.connect(tmp_path / "state.db") as database:
        for user, days in [(daily, 1), (monthly, -1), (ever, 400)]:
            moved = "UPDATE cpu_use SET charged_at_us = charged_at_us - ? * 86400000000 WHERE key_id = ?"
            assert database.execute(moved, [days, user.about.key_id]).rowcount == 1
    database.close()
    second = serve(state_dir=tmp_path)
    assert second.with_key(daily.key).call("GET", "/v1/me").use["cpu_s"] == 0
    assert second.with_key(ever.key).refusal("POST", "/v1/jobs", job).status == 403
    resets_at = second.with_key(monthly.key).call("GET", "/v1/me").use["cpu_resets_at"]
    with second.with_key(monthly.key).open("POST", "/v1/jobs", job) as response:
        assert response.status == 429 and 0 < int(response.headers["Retry-After"]) <= 31 * 86400 + 1
        assert resets_at.endswith("-01T00:00:00.000000Z") and resets_at[:10].encode() in response.read()
