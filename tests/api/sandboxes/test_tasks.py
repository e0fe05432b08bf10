import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Sandbox

SPIN = "print('on', flush=True)\nwhile True: pass"
# Each line is one write. `print` makes two, and a waiting reader is rightly woken by the first.
GATED = {
    "run": {"code": "import sys; sys.stdout.write('é1\\n'); open('gate').read(); _ = sys.stdout.write('語2\\n')"},
    "exec": {"command": "echo é1; cat gate; echo 語2"},
}


@pytest.mark.parametrize("route", GATED)
def test_a_task_is_read_by_byte_offsets_and_ends_with_the_usual_reply(sandbox, route):
    sandbox.exec("mkfifo gate")
    task = sandbox.start(route, **GATED[route])
    first = sandbox.server.call("GET", task)
    assert (first.state, first.stdout, first.stdout_offset, first.result) == ("running", "é1\n", 4, None)
    assert sandbox.server.call("GET", f"{task}?stdout_offset=4&wait_s=0.05").stdout == ""
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(sandbox.server.call, "GET", f"{task}?stdout_offset=4&wait_s=90")
        sandbox.exec(": > gate")
    assert poll.result().stdout == "語2\n"
    assert sandbox.finish(task).stdout == "é1\n語2\n"
    inside_a_character = sandbox.server.call("GET", f"{task}?stdout_offset=1&max_bytes=4")
    assert (inside_a_character.stdout, inside_a_character.stdout_offset, inside_a_character.more) == ("1\n", 4, True)
    assert [found["state"] for found in sandbox.server.call("GET", f"{sandbox.path}/tasks").tasks] == ["done"]


def test_a_waiting_reader_gets_an_unfinished_line_and_then_the_rest(sandbox):
    sandbox.exec("mkfifo gate")
    started = sandbox.post("run", code="print('50%', end=''); open('gate').read(); print()", background=True)
    task = f"{sandbox.path}/tasks/{started.task_id}"
    first = sandbox.server.call("GET", f"{task}?wait_s=90")
    assert (first.state, first.stdout) == ("running", "50%")
    sandbox.exec(": > gate")
    assert sandbox.server.call("GET", f"{task}?stdout_offset={first.stdout_offset}&wait_s=90").stdout == "\n"


def test_a_late_reader_gets_both_ends_and_is_told_of_the_gap(sandbox):
    task = sandbox.start("exec", command="echo first; head -c 9000000 /dev/zero | tr '\\0' x; echo last")
    sandbox.finish(task)
    read = sandbox.server.call("GET", task)
    assert (read.truncated, read.stdout_offset) == (True, 9000011)
    assert read.stdout.startswith("first\nx") and "bytes omitted" in read.stdout and read.stdout.endswith("xlast\n")


def test_a_task_that_never_ran_says_why(sandbox):
    task = sandbox.post("exec", command="true", cwd="nowhere", background=True).task_id
    failed = sandbox.server.call("GET", f"{sandbox.path}/tasks/{task}?wait_s=90")
    assert (failed.state, failed.result) == ("failed", None) and "nowhere" in failed.error["message"]


def test_a_task_belongs_to_its_sandbox(sandbox):
    task = sandbox.start("exec", command="echo on")
    with sandbox.server.sandbox() as other:
        assert sandbox.server.refusal("GET", task.replace(sandbox.id, other.id)).code == "task_not_found"


def test_running_tasks_are_bounded(sandbox):
    for _ in range(32):
        sandbox.post("exec", command="exec sleep 600", background=True)
    assert sandbox.server.refusal("POST", f"{sandbox.path}/exec", {"command": "true", "background": True}).status == 429


def test_a_retry_joins_the_running_call_and_then_replays_it(sandbox):
    sandbox.exec("mkfifo gate")
    key = {"Idempotency-Key": sandbox.id}
    body = {"code": "runs = globals().get('runs', 0) + 1; print('on', flush=True); open('gate').read(); runs"}
    with sandbox.stream(headers=key, **body) as events:
        assert next(event for event in events if event.type == "stdout")
    with ThreadPoolExecutor() as pool:
        retries = [pool.submit(sandbox.server.call, "POST", f"{sandbox.path}/run", body, key) for _ in range(3)]
        sandbox.exec(": > gate")
    replies = [retry.result() for retry in retries] + [sandbox.server.call("POST", f"{sandbox.path}/run", body, key)]
    assert replies[0].text == "1" and all(reply == replies[0] for reply in replies)
    assert sandbox.server.refusal("POST", f"{sandbox.path}/run", {"code": "2"}, key).code == "idempotency_mismatch"


def test_retries_make_one_sandbox_and_one_task(server):
    made = [server.request("POST", "/v1/sandboxes", {}, {"Idempotency-Key": "one sandbox"}) for _ in range(2)]
    assert made[0] == made[1] and made[0][0] == 201
    path = f"/v1/sandboxes/{json.loads(made[0][1])['sandbox_id']}/exec"
    body = {"command": "true", "background": True}
    started = [server.request("POST", path, body, {"Idempotency-Key": "one task"}) for _ in range(2)]
    assert started[0] == started[1] and started[0][0] == 202


def test_a_refused_call_can_be_retried_with_its_key(sandbox):
    key, body = {"Idempotency-Key": sandbox.id}, {"command": "pwd", "cwd": "later"}
    assert sandbox.server.refusal("POST", f"{sandbox.path}/exec", body, key).status == 400
    sandbox.exec("mkdir later")
    assert sandbox.server.call("POST", f"{sandbox.path}/exec", body, key).stdout == "/workspace/later\n"


def test_a_reply_too_old_to_keep_is_still_never_run_twice(serve):
    server = serve(config={"requests": {"replay_mb": 1}, "kernel": {"template": False}, "sandboxes": {"pool": 0}})
    path, body = "/v1/sandboxes/default/exec", {"command": "echo ran >> count; yes | head -c 700000"}
    for key in "first", "second":
        server.call("POST", path, body, {"Idempotency-Key": key})
    assert server.refusal("POST", path, body, {"Idempotency-Key": "first"}).code == "reply_expired"
    assert server.call("POST", path, {"command": "wc -l < count"}).stdout == "2\n"


def test_a_disconnect_interrupts_a_call_with_no_key(sandbox):
    with sandbox.stream(code="kept = 1; print('on', flush=True)\nwhile True: pass", timeout_s=600) as events:
        assert next(event for event in events if event.type == "stdout")
    assert sandbox.run("kept").text == "1"


def test_the_next_reply_tells_what_an_abandoned_call_cost(sandbox):
    sandbox.run("kept = 1")
    dies = "import os, signal\nsignal.signal(signal.SIGINT, lambda *_: os.abort())\n"
    with sandbox.stream(code=dies + "print('on', flush=True)\nwhile True: pass", timeout_s=600) as events:
        assert next(event for event in events if event.type == "stdout")
    reply = sandbox.run("kept")
    assert (reply.error_name, reply.state_lost) == ("NameError", True) and "SIGABRT" in str(reply.notices)
    assert not sandbox.run("1").state_lost


def test_revoking_a_key_ends_its_jobs_and_its_calls_in_others_sandboxes(server, sandbox):
    made = server.call("POST", "/v1/keys", {"name": "operator", "admin": True})
    guest = Sandbox(server.with_key(made.key), sandbox.id)
    job = {"language": "bash", "code": "echo on; sleep 600", "timeout_s": 60}
    with (
        guest.stream(headers={"Idempotency-Key": "kept"}, code=SPIN, timeout_s=600) as cell,
        guest.stream("exec", command="echo on; sleep 600", timeout_s=600) as command,
        guest.server.open("POST", "/v1/jobs", job, {"Accept": "application/x-ndjson"}) as job_lines,
    ):
        for events in cell, command, map(json.loads, job_lines):
            assert next(event for event in events if event["type"] == "stdout")
        server.call("DELETE", f"/v1/keys/{made.key_id}")
        assert list(cell)[-1].error_name == "KeyboardInterrupt"
        assert list(command)[-1].signal == "SIGKILL"
        assert not json.loads(list(job_lines)[-1]).get("timed_out")
    assert sandbox.run("1").text == "1"
