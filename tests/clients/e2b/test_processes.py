"""Started processes, over REST."""

import base64
import json

from harness import wait_until

NDJSON = {"Accept": "application/x-ndjson"}


def running(sandbox):
    return sandbox.server.call("GET", f"{sandbox.path}/processes").processes


def test_a_process_takes_input_after_its_request_has_ended(sandbox):
    pid = sandbox.post("processes", argv=["sh", "-c", "tr a-z A-Z; exit 3"], keep_stdin_open=True, tag="upper").pid
    assert [(process["pid"], process["tag"]) for process in running(sandbox)] == [(pid, "upper")]
    sandbox.post(f"processes/{pid}/input", text="one ")
    with sandbox.server.open("GET", f"{sandbox.path}/processes/{pid}", headers=NDJSON) as response:
        sandbox.post(f"processes/{pid}/input", base64=base64.b64encode(b"two").decode(), close=True)
        last = json.loads(list(response)[-1])
    assert "ONE TWO" in json.dumps(last) and '"exit_code": 3' in json.dumps(last)
    assert running(sandbox) == []
    assert sandbox.server.refusal("POST", f"{sandbox.path}/processes/{pid}/signal", {}).code == "process_not_found"


def test_a_slow_reader_holds_the_process_back_and_loses_no_byte(sandbox):
    size = 24_000_000
    with sandbox.stream("processes", argv=["sh", "-c", f"head -c {size} /dev/zero; touch finished"]) as events:
        next(event for event in events if event.type == "started")
        wait_until(lambda: sandbox.server.call("GET", f"{sandbox.path}/metrics").cpu_percent == 0)
        assert sandbox.get("finished")[0] == 404
        assert sum(len(base64.b64decode(event.base64)) for event in events if event.type == "output") == size


def test_a_reader_that_leaves_frees_the_process_to_go_on(sandbox):
    with sandbox.stream("processes", argv=["sh", "-c", "head -c 24000000 /dev/zero; touch finished"]) as events:
        next(event for event in events if event.type == "output")
    wait_until(lambda: sandbox.get("finished")[0] == 200)


def test_a_program_that_cannot_start_is_refused_by_name(sandbox):
    refusal = sandbox.server.refusal("POST", f"{sandbox.path}/processes", {"argv": ["no-such-program"]})
    assert refusal.code == "program_not_found" and "no-such-program" in refusal.message


def test_a_policy_that_denies_commands_denies_processes_too(server):
    policy = {"default": "allow", "operations": {"exec_command": {"action": "deny"}}}
    limited = server.with_key(server.call("POST", "/v1/keys", {"name": "no-commands", "policy": policy}).key)
    with limited.sandbox() as sandbox:
        assert limited.refusal("POST", f"{sandbox.path}/processes", {"argv": ["true"]}).code == "policy_denied"
        pid = server.call("POST", f"{sandbox.path}/processes", {"argv": ["sh"], "keep_stdin_open": True}).pid
        assert (
            limited.refusal("POST", f"{sandbox.path}/processes/{pid}/input", {"text": "id\n"}).code == "policy_denied"
        )
        assert sandbox.run("1 + 1").text == "2"
