import json
import sys

import pytest
from api.access.support import cli, new_key, records, rules

import harness

SECRETS = ["e2b_" + digit * 40 for digit in "123"]
TEAM = {"team": {"env": {"TIER": "old"}, "limits": {"memory_mb": 600, "disk_mb": 50}}}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    path = tmp_path_factory.mktemp("reload") / "config.json"
    path.write_text("{}")
    with harness.start_server("--config", path) as server:
        server.config_path = path
        yield server


def reload(server, **config):
    server.config_path.write_text(json.dumps({"sandboxes": {"pool": 1}} | config))
    return server.call("POST", "/v1/reload")


def declared(**keys):
    return {"keys": [{"name": name, **grants} for name, grants in keys.items()]}


def test_a_changed_profile_reaches_new_and_woken_sandboxes_and_spares_live_ones(running):
    reload(running, profiles=TEAM)
    with running.sandbox(profile="team") as live, running.sandbox() as untouched:
        live.put("kept", b"1")
        tighter = {"team": {"env": {"TIER": "new"}, "limits": {"memory_mb": 300, "disk_mb": 50}}}
        reply = reload(running, profiles=tighter)
        assert reply.changed == ["profiles.team"] and reply.notices[0].startswith("1 live sandbox keeps")
        assert live.exec("echo $TIER").stdout == "old\n" and untouched.exec("true").exit_code == 0
        with running.sandbox(profile="team") as fresh:
            assert fresh.exec("echo $TIER").stdout == "new\n"
        live.post("sleep")
        assert live.exec("echo $TIER; cat kept").stdout == "new\n1"
        assert running.call("GET", live.path).limits["memory_mb"] == 300
        assert reload(running, profiles=tighter) == {"changed": [], "notices": [], "notice_codes": []}


def test_the_pool_is_refilled_with_the_new_profile(running):
    reload(running, profiles={"standard": {"env": {"TIER": "pooled"}, "python": sys.executable}})
    harness.wait_until(lambda: b"cellblock_pool_sandboxes 1" in running.request("GET", "/metrics")[1])
    with running.sandbox() as sandbox:
        assert sandbox.run("import os; os.environ['TIER']").text == "'pooled'"
    assert b'pool_requests_total{result="hit"} 0' not in running.request("GET", "/metrics")[1]


def test_declared_keys_come_change_go_and_come_back(running):
    first, second, third = (running.with_key(secret) for secret in SECRETS)
    reload(running, access=declared(a={"key": SECRETS[0]}, b={"key": SECRETS[1]}))
    sandbox = first.create()
    sandbox.put("kept", b"1")
    swapped = declared(a={"key": SECRETS[1]}, b={"key": SECRETS[0], "policy": rules("deny")})
    assert reload(running, access=swapped).changed == ["access.keys"]
    assert first.refusal("GET", "/v1/sandboxes").code == "policy_denied" and second.call("GET", "/v1/me").name == "a"
    with harness.Sandbox(second, sandbox.id).stream("exec", command="echo started; sleep 600") as events:
        next(events)
        reload(running)
        assert list(events)[-1].signal == "SIGKILL"
    assert "taken out" in second.refusal("GET", "/v1/me").message
    assert not [key for key in running.call("GET", "/v1/keys")["keys"] if key["source"] == "config"]
    reload(running, access=declared(a={"key": SECRETS[2]}))
    assert third.request("GET", f"{sandbox.path}/files/kept") == (200, b"1")
    assert second.refusal("GET", "/v1/me").status == 401
    third.call("DELETE", sandbox.path)


def test_settings_of_each_kind_take_effect(running):
    job = {"language": "bash", "code": "seq 1000"}
    reload(
        running,
        audit={"transcripts": True},
        jobs={"output_bytes": 256},
        requests={"code_bytes": 10},
        workspaces={"per_key": 0},
        snapshots={"per_key": 1},
        http={"allowed_origins": ["https://a.example"]},
    )
    reply = running.call("POST", "/v1/jobs", job, {"Origin": "https://a.example"})
    assert reply.truncated and running.call("GET", f"/v1/transcripts/{reply.run_id}").code == "seq 1000"
    assert running.refusal("POST", "/v1/jobs", job | {"code": "#" * 11}).status == 413
    assert "workspaces" in running.refusal("POST", "/v1/sandboxes", {"workspace": "w"}).message
    with running.sandbox() as sandbox:
        sandbox.post("snapshots")
        assert running.refusal("POST", f"{sandbox.path}/snapshots", {}).code == "quota_exceeded"
    assert "audit.transcripts" in reload(running).changed
    assert "audit.transcripts" in records(running, operation="reload_config")[-1].details["changed"]
    assert running.refusal("POST", "/v1/jobs", job, {"Origin": "https://a.example"}).status == 403


def test_a_bad_file_or_a_fixed_setting_changes_nothing_and_says_why(running):
    reload(running)
    good = {"requests": {"code_bytes": 1}, "access": declared(a={"key": SECRETS[0]})}
    for text, said in [
        ('{\n"limits": {', "line 2"),
        ('{\n\n"limitz": {}}', "line 3"),
        (good | {"kernel": {"stock": True}, "node": "other"}, "only a restart can change kernel.stock, node"),
        (good | {"profiles": {"p": {"python": "/nowhere/python"}}}, "profiles.p.python"),
        (good | {"profiles": {"p": {"environment": "absent"}}}, "absent"),
        (good | {"profiles": {"p": {"mounts": [{"host": str(running.state_dir), "inside": "/s"}]}}}, "state folder"),
        (good | {"access": declared(a={"key": running.key})}, "same secret"),
        (None, "No such file"),
    ]:
        running.config_path.unlink()
        if text:
            running.config_path.write_text(text if isinstance(text, str) else json.dumps(text))
        done = cli(running, "reload")
        assert done.returncode == 2 and "nothing was changed" in done.stderr and said in done.stderr, done
        assert running.with_key(SECRETS[0]).refusal("GET", "/v1/me").status == 401
    running.config_path.write_text('{"sandboxes":\r\n{"pool": 1}, "listen": "flags.win:1"}', "utf-8-sig")
    assert cli(running, "reload").stdout == "Nothing has changed.\n"


def test_removing_a_keys_default_profile_draws_a_warning(running, serve, tmp_path):
    reload(running, profiles=TEAM)
    user = new_key(running, name="orphan", profiles=["team", "standard"])
    running.config_path.write_text('{"sandboxes": {"pool": 1}}')
    done = cli(running, "reload", check=True)
    assert done.stdout == "changed: profiles.team\n" and "orphan" in done.stderr and "as its default" in done.stderr
    assert "this key's default" in user.refusal("POST", "/v1/sandboxes", {}).message
    running.call("DELETE", f"/v1/keys/{user.about.key_id}")
    with harness.start_server(state_dir=tmp_path, config={"profiles": TEAM}) as first:
        user = new_key(first, profiles=["team"])
    second = serve(state_dir=tmp_path)
    assert "key_profile_missing" in second.log() and user.about.key_id in second.log()
    assert "without --config" in second.refusal("POST", "/v1/reload").message
    assert second.with_key(user.key).refusal("POST", "/v1/reload").code == "admin_only"
