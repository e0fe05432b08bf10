"""Calls that wait: approvals in the background, the webhook, what the command line says, and the metrics."""

import contextlib
import http.server
import json
import queue
import re
import subprocess
import threading

import pytest
from api.access.support import new_key, rules, run_record

import harness

HELD = rules(any_code={"action": "approve"})


class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(self.server.statuses.pop() if self.server.statuses else 204)
        self.end_headers()
        self.server.posts.put((self.headers["Authorization"], event))

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def hook():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hook) as service:
        service.posts, service.statuses = queue.Queue(), []
        threading.Thread(target=service.serve_forever).start()
        yield service
        service.shutdown()


@pytest.fixture(scope="module")
def running(hook):
    webhook = {"url": f"http://127.0.0.1:{hook.server_port}/url-secret", "headers": {"Authorization": "Bearer hook"}}
    config = {"access": {"approval_webhook": webhook}, "jobs": {"concurrency": 1}}
    with harness.start_server(config=config, env={"no_proxy": "*"}) as server:
        yield server


def decide(server, started, decision, **body):
    server.call("POST", f"/v1/approvals/{started.approval['approval_id']}/{decision}", body)


def ended(sandbox, started):
    return sandbox.server.call("GET", f"{sandbox.path}/tasks/{started.task_id}?wait_s=90&wait_for=end")


def metric(server, name):
    found = re.search(rf"^cellblock_{re.escape(name)} (\d+)$", server.request("GET", "/metrics")[1].decode(), re.M)
    return int(found[1]) if found else 0


@contextlib.contextmanager
def command(server, *arguments):
    env = harness.clean_environment(CELLBLOCK_URL=server.url, CELLBLOCK_API_KEY=server.key)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([harness.BINARY, *arguments], env=env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_webhook_is_told_again_after_a_failure_and_gets_no_code(running, hook):
    hook.statuses.append(503)
    user = new_key(running, name="<!channel> ü", policy=HELD)
    started = user.call("POST", "/v1/sandboxes/default/exec", {"command": "echo private", "background": True})
    first, second = hook.posts.get(timeout=60), hook.posts.get(timeout=60)
    authorization, event = second
    assert first == second and authorization == "Bearer hook" and "private" not in json.dumps(event)
    assert (event["approval_id"], event["key_name"]) == (started.approval["approval_id"], "<!channel> ü")
    assert event["approval_id"] in event["text"] and "<!channel>" not in event["text"]
    assert "webhook_failed" in running.log() and "url-secret" not in running.log()
    decide(running, started, "deny")


def test_a_background_call_is_a_task_at_once_and_runs_when_approved(running):
    user = new_key(running, policy=HELD)
    with user.sandbox() as sandbox:
        request = ("POST", f"{sandbox.path}/run", {"code": "6 * 7", "background": True}, {"Idempotency-Key": "once"})
        started = user.call(*request)
        assert started.notice_codes == ["approval_needed"] and user.call(*request) == started
        task = user.call("GET", f"{sandbox.path}/tasks/{started.task_id}")
        assert (task.state, task.approval) == ("running", started.approval)
        assert metric(running, "waiting_approvals") == 1 and new_key(running).call("GET", "/v1/waiting").calls == []
        approved, ran = (
            metric(running, name) for name in ('approvals_total{result="approved"}', 'runs_total{outcome="ok"}')
        )
        decide(running, started, "approve")
        task = ended(sandbox, started)
        assert harness.Reply(task.result).text == "42" and "approval" not in task
        assert run_record(user, started.task_id).outcome == "ok"
        assert metric(running, 'approvals_total{result="approved"}') == approved + 1
        assert metric(running, 'runs_total{outcome="ok"}') == ran + 1
        harness.wait_until(lambda: metric(running, "sandbox_memory_bytes") > 1 << 20)


def test_a_waiting_task_that_is_denied_killed_expired_or_orphaned_never_runs(running):
    user = new_key(running, policy=rules(exec_command={"action": "approve"}))
    with user.sandbox() as sandbox:
        sandbox.post("sleep")
        denied, killed, orphaned = (sandbox.post("exec", command="touch ran", background=True) for _ in range(3))
        expired = sandbox.post("exec", command="touch ran", background=True, timeout_s=0.001)
        decide(running, denied, "deny", reason="not now")
        assert (ended(sandbox, denied).state, user.call("GET", sandbox.path).state) == ("failed", "sleeping")
        assert "not now" in ended(sandbox, denied).error["message"]
        assert run_record(user, denied.task_id).error == "approval_denied"
        assert ended(sandbox, expired).error["code"] == "approval_expired"
        assert user.call("DELETE", f"{sandbox.path}/tasks/{killed.task_id}").state != "running"
        assert [call["approval"] for call in user.call("GET", "/v1/waiting").calls] == [orphaned.approval]
        assert sandbox.get("ran")[0] == 404
    body = {"command": "true", "background": True}
    assert user.refusal("POST", f"{sandbox.path}/exec", body).status == 410
    with running.sandbox() as anothers:
        assert user.refusal("POST", f"{anothers.path}/exec", body).status == 404
    assert running.call("GET", "/v1/approvals").approvals == []


def test_a_background_job_waits_for_approval_behind_its_id(running):
    user = new_key(running, policy=HELD)
    body = {"language": "bash", "code": "echo ran", "background": True}
    approved, denied, killed = (user.call("POST", "/v1/jobs", body) for _ in range(3))
    assert user.call("GET", f"/v1/jobs/{approved.job_id}").approval == approved.approval
    decide(running, approved, "approve")
    decide(running, denied, "deny")
    assert user.call("GET", f"/v1/jobs/{approved.job_id}?wait_s=90").result["stdout"] == "ran\n"
    assert user.call("GET", f"/v1/jobs/{denied.job_id}?wait_s=90").error["code"] == "approval_denied"
    assert user.call("DELETE", f"/v1/jobs/{killed.job_id}").state == "killed"
    assert running.call("GET", "/v1/approvals").approvals == [] and len(user.call("GET", "/v1/jobs").jobs) == 3


def test_the_command_line_says_that_it_waits_for_approval(running):
    with command(new_key(running, policy=HELD), "run", "-l", "bash", "-c", "echo ran") as process:
        said = process.stderr.readline()
        assert "waiting for an admin to approve exec_command" in said
        running.call("POST", f"/v1/approvals/{said.split()[-1]}/approve")
        assert process.communicate(timeout=60) == ("ran\n", "")


def test_the_command_line_says_that_it_waits_for_its_turn(running):
    with running.sandbox() as sandbox:
        task = sandbox.start(code="import time; print(flush=True); time.sleep(600)")
        with command(running, "run", "--sandbox", sandbox.id, "-c", "6 * 7") as process:
            assert "other work in this context" in process.stderr.readline() and metric(running, "waiting_cells") == 1
            running.call("DELETE", task)
            assert process.communicate(timeout=60)[0] == "42\n"
    with command(running, "job", "-l", "bash", "-c", "echo started; sleep 600") as first:
        assert first.stdout.readline() == "started\n"
        with command(running, "job", "-l", "bash", "-c", "echo second") as second:
            assert "queue of jobs" in second.stderr.readline()
            assert (metric(running, "running_jobs"), metric(running, "waiting_jobs")) == (1, 1)
            first.kill()
            assert second.communicate(timeout=60)[0] == "second\n"
