"""Draining, metrics and logs."""

import re
import shlex

from harness import wait_until

LEAN = {"kernel": {"template": False}, "sandboxes": {"pool": 0}}


def begin_drain(server):
    assert server.request("GET", "/readyz")[0] == 200
    server.process.terminate()
    wait_until(lambda: server.request("GET", "/readyz")[0] == 503)


def samples(server):
    status, text = server.request("GET", "/metrics")
    assert status == 200
    lines = [line for line in text.decode().splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r'cellblock_\w+(\{(\w+="[^"]*",?)+\})? [\d.]+', line) for line in lines)
    return {name.removeprefix("cellblock_"): float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}


def test_a_drain_refuses_new_work_and_lets_a_running_call_finish(serve):
    server = serve(config=LEAN)
    sandbox = server.create()
    with sandbox.stream("exec", command="echo on; until [ -e go ]; do sleep 0.02; done; echo off") as events:
        assert next(event for event in events if event.type == "stdout")
        begin_drain(server)
        assert server.request("GET", "/healthz")[0] == 200
        assert server.refusal("POST", "/v1/sandboxes", {}).code == "draining"
        assert server.refusal("POST", f"{sandbox.path}/exec", {"command": "true"}).code == "draining"
        sandbox.put("go", b"")
        assert list(events)[-1].stdout == "on\noff\n"
    assert server.process.wait(60) == 0


def test_at_the_drains_deadline_a_call_still_gets_a_true_answer(serve, tmp_path):
    tmp_path.chmod(0o711)
    server = serve(config=LEAN | {"drain_s": 0.1}, state_dir=tmp_path / "state")
    sandbox = server.create(durable=False)
    with sandbox.stream(code="print('on\\n', end='', flush=True)\nwhile True: pass") as events:
        assert next(event for event in events if event.type == "stdout")
        server.process.terminate()
        reply = list(events)[-1]
    assert (reply.stdout, reply.error_name) == ("on\n", "KernelDied") and "shut down" in reply.error["value"]
    assert server.process.wait(60) == 0
    assert serve(config=LEAN, state_dir=tmp_path / "state").call("GET", sandbox.path).reason == "shutdown"


def test_a_drain_can_wait_for_sandboxes_to_end(serve):
    server = serve(config=LEAN | {"drain_waits_for": "sandboxes", "drain_s": 600})
    sandbox = server.create()
    begin_drain(server)
    assert sandbox.exec("echo served").stdout == "served\n"
    assert server.refusal("POST", "/v1/sandboxes", {}).code == "draining"
    server.call("DELETE", sandbox.path)
    assert server.process.wait(60) == 0


def test_metrics_count_what_happened(serve):
    server = serve(config={"sandboxes": {"pool": 1}})
    wait_until(lambda: samples(server)["pool_sandboxes"] == 1)
    sandbox = server.create()
    sandbox.run("import os; os.abort()")
    server.refusal("POST", f"{sandbox.path}/run", {})
    server.call("DELETE", server.create(limits={"cpus": 1}).path)
    seen = samples(server)
    assert seen["sandboxes"] == seen['pool_requests_total{result="hit"}'] == 1
    assert seen['refusals_total{code="invalid_argument"}'] == seen['sandboxes_ended_total{reason="deleted"}'] == 1
    assert sum(count for name, count in seen.items() if name.startswith("kernel_deaths_total")) == 1
    assert seen['call_duration_seconds_bucket{operation="run_code",le="+Inf"}'] == 2


def test_each_call_logs_one_line_with_its_request_id_and_none_of_its_text(sandbox):
    with sandbox.server.open("POST", f"{sandbox.path}/exec", {"command": "echo private words"}) as response:
        request_id = response.getheader("X-Request-Id")
        response.read()
    lines = wait_until(
        lambda: [line for line in sandbox.server.log().splitlines() if f"request_id={request_id}" in line]
    )
    fields = dict(pair.split("=", 1) for pair in shlex.split(lines[0]))
    assert len(lines) == 1
    assert (fields["operation"], fields["sandbox_id"], fields["status"]) == ("exec_command", sandbox.id, "200")
    assert "private words" not in sandbox.server.log() and sandbox.server.key not in sandbox.server.log()


def events_of(server, sandbox, name):
    lines = [line for line in server.log().splitlines() if f"sandbox_id={sandbox.id}" in line]
    events = [dict(pair.split("=", 1) for pair in shlex.split(line)) for line in lines]
    return [event for event in events if event["event"] == name]


def test_the_log_names_a_new_sandbox_and_the_cause_of_its_kernels_death(sandbox):
    sandbox.run("import os; os.abort()")
    (death,) = wait_until(lambda: events_of(sandbox.server, sandbox, "kernel_ended"))
    assert (death["context"], death["cause"]) == ("python", "signal") and "SIGABRT" in death["detail"]
    assert events_of(sandbox.server, sandbox, "call")[0]["operation"] == "create_sandbox"


def test_what_a_failing_kernel_prints_reaches_its_caller_and_not_the_log(server):
    with server.sandbox(env={"PYTHONHOME": "/private-value"}) as sandbox:
        assert "private-value" in server.refusal("POST", f"{sandbox.path}/run", {"code": "1"}).message
        assert wait_until(lambda: events_of(server, sandbox, "kernel_ended"))[0]["cause"] == "kernel_failed"
    assert "private-value" not in server.log()
