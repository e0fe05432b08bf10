"""Started processes, over REST."""

import base64
import json

from harness import wait_until

NDJSON = {"Accept": "application/x-ndjson"}


def running(box):
    return box.server.call("GET", f"{box.path}/processes").processes


def test_a_process_takes_input_after_its_request_has_ended(box):
    pid = box.post("processes", argv=["sh", "-c", "tr a-z A-Z; exit 3"], keep_stdin_open=True, tag="upper").pid
    assert [(process["pid"], process["tag"]) for process in running(box)] == [(pid, "upper")]
    box.post(f"processes/{pid}/input", text="one ")
    with box.server.open("GET", f"{box.path}/processes/{pid}", headers=NDJSON) as response:
        box.post(f"processes/{pid}/input", base64=base64.b64encode(b"two").decode(), close=True)
        last = json.loads(list(response)[-1])
    assert "ONE TWO" in json.dumps(last) and '"exit_code": 3' in json.dumps(last)
    assert running(box) == []
    assert box.server.refusal("POST", f"{box.path}/processes/{pid}/signal", {}).code == "process_not_found"


def test_a_slow_reader_holds_the_process_back_and_loses_no_byte(box):
    size = 24_000_000
    with box.stream("processes", argv=["sh", "-c", f"head -c {size} /dev/zero; touch finished"]) as events:
        next(event for event in events if event.type == "started")
        wait_until(lambda: box.server.call("GET", f"{box.path}/metrics").cpu_percent == 0)
        assert box.get("finished")[0] == 404
        assert sum(len(base64.b64decode(event.base64)) for event in events if event.type == "output") == size


def test_a_reader_that_leaves_frees_the_process_to_go_on(box):
    with box.stream("processes", argv=["sh", "-c", "head -c 24000000 /dev/zero; touch finished"]) as events:
        next(event for event in events if event.type == "output")
    wait_until(lambda: box.get("finished")[0] == 200)


def test_a_program_that_cannot_start_is_refused_by_name(box):
    refusal = box.server.refusal("POST", f"{box.path}/processes", {"argv": ["no-such-program"]})
    assert refusal.code == "program_not_found" and "no-such-program" in refusal.message


def test_a_policy_that_denies_commands_denies_processes_too(server):
    policy = {"default": "allow", "operations": {"exec_command": {"action": "deny"}}}
    limited = server.with_key(server.call("POST", "/v1/keys", {"name": "no-commands", "policy": policy}).key)
    with limited.sandbox() as box:
        assert limited.refusal("POST", f"{box.path}/processes", {"argv": ["true"]}).code == "policy_denied"
        pid = server.call("POST", f"{box.path}/processes", {"argv": ["sh"], "keep_stdin_open": True}).pid
        assert limited.refusal("POST", f"{box.path}/processes/{pid}/input", {"text": "id\n"}).code == "policy_denied"
        assert box.run("1 + 1").text == "2"
