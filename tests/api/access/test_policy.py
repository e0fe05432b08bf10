import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from api.access.support import DEFAULT_RUN, cli, new_key, records, rules, sha256

import harness

APPROVE = {"action": "approve"}
EXEC = "/v1/sandboxes/default/exec"


@pytest.fixture
def background():
    with ThreadPoolExecutor(40) as pool:
        yield pool.submit


def waiting(server, user):
    return server.call("GET", f"/v1/approvals?key_id={user.about.key_id}").approvals


def next_approval(server, user):
    return harness.Reply(harness.wait_until(lambda: waiting(server, user))[0])


def test_default_deny_allows_only_what_is_named(server):
    user = new_key(server, policy=rules("deny", run_code={"action": "allow"}))
    assert user.call("POST", DEFAULT_RUN, {"code": "6 * 7"}).text == "42"
    for path, body in [("/v1/sandboxes", {}), (EXEC, {"command": "true"})]:
        assert user.refusal("POST", path, body).code == "policy_denied"


def test_a_denial_gives_its_reason_and_is_audited(server):
    user = new_key(server, policy=rules(exec_command={"action": "deny", "reason": "use Python, 100%s"}))
    refusal = user.refusal("POST", EXEC, {"command": "id", "agent_id": "planner"})
    assert refusal.status == 403 and refusal.message.endswith("use Python, 100%s")
    [record] = records(user, type="refusal")
    assert (record.operation, record.error, record.agent_id) == ("exec_command", "policy_denied", "planner")
    assert record.code_sha256 == sha256("id")
    assert user.call("GET", "/v1/sandboxes").sandboxes == []


def test_any_code_covers_every_way_to_run_code(server):
    assert "any_code" in new_key(server, policy=rules(run_code={"action": "deny"})).about.notices[0]
    user = new_key(server, policy=rules(any_code={"action": "deny"}, exec_command={"action": "allow"}))
    assert user.about.notices == []
    assert user.refusal("POST", DEFAULT_RUN, {"code": "1"}).code == "policy_denied"
    assert user.refusal("POST", "/v1/jobs", {"language": "python", "code": "1"}).code == "policy_denied"
    assert user.call("POST", EXEC, {"command": "echo allowed"}).stdout == "allowed\n"


def test_a_rate_alone_lifts_no_approval_or_denial(server):
    rate = {"rate": {"max": 60, "per_s": 60}}
    for any_code, code in [({"action": "deny"}, "policy_denied"), (APPROVE | {"timeout_s": 0.05}, "approval_expired")]:
        user = new_key(server, policy=rules(any_code=any_code, run_code=rate))
        assert user.refusal("POST", DEFAULT_RUN, {"code": "1"}).code == code


def test_a_narrow_rate_and_the_shared_one_both_count(server):
    def at_most(calls):
        return {"rate": {"max": calls, "per_s": 3600}}

    user = new_key(server, policy=rules("deny", any_code=at_most(2), exec_command=at_most(1)))
    missing = "/v1/sandboxes/missing"
    assert [user.request("POST", f"{missing}/exec", {"command": "true"})[0] for _ in range(3)] == [404, 429, 429]
    assert [user.request("POST", f"{missing}/run", {"code": "1"})[0] for _ in range(2)] == [404, 429]


@pytest.mark.parametrize("held_back", ["run_code", "exec_command", "run_job"])
def test_a_shared_rate_does_not_silence_the_notice_of_a_loophole(server, held_back):
    policy = rules(any_code={"rate": {"max": 9, "per_s": 1}}, **{held_back: APPROVE})
    assert "any_code" in new_key(server, policy=policy).about.notices[0]


def test_a_rate_limit_is_per_key_and_says_when_to_retry(server):
    policy = rules(list_workspaces={"rate": {"max": 3, "per_s": 3600}})
    user = new_key(server, policy=policy)
    assert [user.request("GET", "/v1/workspaces")[0] for _ in range(4)] == [200, 200, 200, 429]
    server.call("PATCH", f"/v1/keys/{user.about.key_id}", {"name": "renamed"})
    with user.open("GET", "/v1/workspaces") as response:
        assert response.status == 429 and 3400 < int(response.headers["Retry-After"]) <= 3600
    assert user.request("GET", "/v1/sandboxes")[0] == 200
    assert new_key(server, policy=policy).request("GET", "/v1/workspaces")[0] == 200


def test_a_rate_limit_frees_up_though_refused_calls_keep_coming(server):
    user = new_key(server, policy=rules(list_workspaces={"rate": {"max": 1, "per_s": 0.3}}))
    harness.wait_until(lambda: user.request("GET", "/v1/workspaces")[0] == 429)
    harness.wait_until(lambda: user.request("GET", "/v1/workspaces")[0] == 200)


def test_an_approved_call_runs_and_its_code_cannot_drive_the_terminal(server, background):
    user = new_key(server, policy=rules(exec_command=APPROVE))
    command = "echo $TOKEN #\x1b[2K\r\u202e\x9b\nffff  exec_command by nobody 2>/dev/null"
    reply = background(user.call, "POST", EXEC, {"command": command, "env": {"TOKEN": "s3cret"}})
    approval = next_approval(server, user)
    assert approval.args["command"] == command and "s3cret" not in json.dumps(approval)
    shown = cli(server, "approvals", "--key", user.about.key_id, encoding=None, input=b"").stdout.decode()
    assert "  | echo $TOKEN #" in shown and "  | ffff" in shown and "TOKEN" in shown
    assert not set("\x1b\r\u202e\x9b") & set(shown)
    assert not reply.done() and user.call("GET", "/v1/sandboxes").sandboxes == []
    assert user.refusal("POST", f"/v1/approvals/{approval.approval_id}/approve", {}).status == 403

    assert cli(server, "approvals", "approve", approval.approval_id).returncode == 0
    assert reply.result().stdout == "s3cret\n"
    assert server.refusal("POST", f"/v1/approvals/{approval.approval_id}/deny", {}).status == 404
    decision = records(server, operation="approve_call")[-1]
    assert decision.key_id == "admin" and decision.details["code_sha256"] == sha256(command)


def test_a_denied_call_gets_the_admins_reason(server, background):
    user = new_key(server, policy=rules(any_code=APPROVE))
    refusal = background(user.refusal, "POST", DEFAULT_RUN, {"code": "1"})
    cli(server, "approvals", "deny", next_approval(server, user).approval_id, "--reason", "not today")
    assert refusal.result().code == "approval_denied" and "not today" in refusal.result().message
    assert not records(user, type="run")


@pytest.mark.parametrize("rule, body", [(APPROVE, {"timeout_s": 0.1}), (APPROVE | {"timeout_s": 0.1}, {})])
def test_an_undecided_call_ends_at_its_deadline(server, rule, body):
    user = new_key(server, policy=rules(run_code=rule))
    refusal = user.refusal("POST", DEFAULT_RUN, {"code": "1"} | body)
    assert (refusal.status, refusal.code) == (403, "approval_expired") and "0.1 s" in refusal.message
    assert waiting(server, user) == []


def test_a_caller_who_leaves_takes_the_approval_along(server):
    user = new_key(server, policy=rules(run_code=APPROVE | {"timeout_s": 600}))
    connection = http.client.HTTPConnection(*server.address)
    connection.request("POST", DEFAULT_RUN, '{"code": "1"}', {"Authorization": f"Bearer {user.key}"})
    next_approval(server, user)
    connection.close()
    harness.wait_until(lambda: not waiting(server, user))


def test_waiting_calls_are_bounded_and_end_with_their_key(server, background):
    user = new_key(server, policy=rules(list_workspaces=APPROVE))
    calls = [background(user.refusal, "GET", "/v1/workspaces") for _ in range(32)]
    harness.wait_until(lambda: len(waiting(server, user)) == 32)
    assert user.refusal("GET", "/v1/workspaces").status == 429
    server.call("DELETE", f"/v1/keys/{user.about.key_id}")
    assert {call.result().status for call in calls} == {401}


def test_shutdown_answers_a_waiting_call(serve, background):
    server = serve()
    user = new_key(server, policy=rules(run_code=APPROVE))
    refusal = background(user.refusal, "POST", DEFAULT_RUN, {"code": "1"})
    next_approval(server, user)
    server.process.terminate()
    assert refusal.result().status == 503
    assert server.process.wait(60) == 0
