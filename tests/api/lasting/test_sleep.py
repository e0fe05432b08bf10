from concurrent.futures import ThreadPoolExecutor

import pytest
from api.access.support import records
from api.lasting.support import LEAN, notice, saved_folders, state

from harness import wait_until


def test_work_wakes_a_sleeper_and_reading_its_state_does_not(server, sandbox):
    sandbox.run("rows = [1]; _ = open('/tmp/scratch', 'w').write('s')")
    sandbox.put("note.txt", b"kept")
    assert sandbox.post("sleep").state == sandbox.post("sleep").state == "sleeping"
    assert server.call("GET", f"{sandbox.path}/contexts/python").saved_count == 1
    assert [context["state"] for context in server.call("GET", f"{sandbox.path}/contexts").contexts] == ["stopped"]
    assert server.refusal("GET", f"{sandbox.path}/contexts/other").code == "context_not_found"
    assert server.call("GET", f"{sandbox.path}/metrics").memory_bytes == 0
    assert server.call("PATCH", sandbox.path, {"metadata": {"a": "b"}}).state == "sleeping"
    assert sandbox.get("note.txt") == (200, b"kept") and state(sandbox) == "running"
    reply = sandbox.run("rows, open('/tmp/scratch').read()")
    assert (reply.text, reply.restored, reply.state_lost) == ("([1], 's')", {"cause": "sleep", "lost": []}, False)
    assert (reply.execution_count, reply.files, reply.notices) == (2, [], [])
    assert server.call("GET", f"{sandbox.path}/contexts/python/notebook").cells[0]["execution_count"] == 1


def test_calls_that_meet_a_sandbox_falling_asleep_or_waking_run_exactly_once(server, sandbox):
    sandbox.run("seen = []")

    def append(numbers):
        for number in numbers:
            assert sandbox.run(f"seen.append({number})").error is None
            status, body = server.request("POST", f"{sandbox.path}/sleep", {})
            assert status == 200 or b"sandbox_busy" in body

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(append, [range(0, 6), range(6, 12)]))
    assert sandbox.run("sorted(seen) == list(range(12))").text == "True"


def test_an_idle_sandbox_sleeps_unless_a_task_runs_and_later_ends(serve):
    server = serve(config=LEAN | {"sandboxes": {"pool": 0, "keep_s": 1.5}})
    busy, idle = server.create(), server.create()
    assert (idle.description.sleep_s, idle.description.idle_s) == (3600, None)
    task = busy.start("exec", command="echo on; sleep 600")
    idle.put("a", b"a")
    for sandbox in busy, idle:
        server.call("PATCH", sandbox.path, {"sleep_s": 0.1})
    wait_until(lambda: state(idle) == "sleeping")
    assert saved_folders(server, idle) and state(busy) == "running"
    assert server.refusal("POST", f"{busy.path}/sleep", {}).code == "sandbox_busy"
    server.call("DELETE", task)
    wait_until(lambda: state(busy) == "sleeping")
    assert server.call("GET", task).state == "killed"
    wait_until(lambda: state(idle) == "ended" and not saved_folders(server, idle))
    assert "keep_s" in server.call("GET", idle.path).message
    assert 'sandbox_sleeps_total{cause="idle"} 2' in server.request("GET", "/metrics")[1].decode()
    assert {record.sandbox_id for record in records(server, operation="sandbox_slept")} == {busy.id, idle.id}


def test_an_idle_time_that_someone_set_still_ends_it(server):
    with server.sandbox(idle_s=0) as never, server.sandbox() as asleep:
        assert (never.description.sleep_s, never.description.idle_s) == (None, None)
        asleep.post("sleep")
        server.call("PATCH", asleep.path, {"idle_s": 0.1})
        wait_until(lambda: state(asleep) == "ended")


def test_a_sleeper_takes_no_quota_and_holds_no_workspace(server):
    user = server.with_key(server.call("POST", "/v1/keys", {"quotas": {"sandboxes": 1}}).key)
    first = user.create(workspace="shared")
    first.run("mine = 1")
    first.post("sleep")
    with user.sandbox():
        assert user.refusal("POST", f"{first.path}/run", {"code": "mine"}).code == "quota_exceeded"
    with server.sandbox(workspace="shared") as one:
        one.run("mine = 2")
        one.post("sleep")
        with server.sandbox(workspace="shared") as two:
            two.put("later.txt", b"later")
            assert server.refusal("POST", f"{one.path}/run", {"code": "mine"}).code == "workspace_in_use"
        assert one.run("mine, open('later.txt').read()").text == "(2, 'later')"
    assert first.run("mine").text == "1"


@pytest.mark.parametrize("asleep", [False, True])
def test_deleting_a_sandbox_removes_its_save(server, sandbox, asleep):
    sandbox.run("rows = [1]")
    sandbox.post("sleep")
    if not asleep:
        sandbox.run("rows")
    assert saved_folders(server, sandbox)
    server.call("DELETE", sandbox.path)
    assert not saved_folders(server, sandbox)


def test_what_cannot_come_back_is_named(sandbox):
    sandbox.run("import os; os.mkfifo('pipe')")
    checkpoint = sandbox.post("contexts/python/checkpoints").checkpoint_id
    sandbox.exec("sleep 600 > /dev/null 2>&1 &")
    sandbox.post("sleep")
    said = notice(sandbox.run("1"), "left_behind")
    assert checkpoint in said and said.count("pipe") == 1 and "left running has ended" in said


def test_a_sandbox_that_is_not_durable_stays_off_the_disk(server):
    with server.sandbox(durable=False) as sandbox:
        assert (sandbox.description.idle_s, sandbox.description.sleep_s) == (3600, None)
        sandbox.run("rows = [1]")
        assert server.refusal("POST", f"{sandbox.path}/sleep", {}).code == "not_durable"
        assert "not durable" in server.refusal("PATCH", sandbox.path, {"sleep_s": 1}).message
        sandbox.post("pause")
        assert not saved_folders(server, sandbox)


def test_a_save_that_does_not_fit_keeps_the_sandbox_and_its_last_save(serve):
    server = serve(config=LEAN | {"snapshots": {"key_disk_mb": 1}})
    sandbox = server.create()
    sandbox.run("rows = [1]")
    sandbox.post("sleep")
    sandbox.exec("head -c 3000000 /dev/urandom > large")
    assert server.refusal("POST", f"{sandbox.path}/sleep", {}).code == "quota_exceeded"
    reply = sandbox.run("rows")
    assert reply.text == "[1]" and "keeps running" in notice(reply, "save_failed")
    assert "sandbox_saves_failed_total" in server.request("GET", "/metrics")[1].decode()
    sandbox.exec("rm large")
    assert sandbox.post("sleep").state == "sleeping"


def test_a_damaged_save_is_refused_and_can_be_deleted(server, sandbox):
    sandbox.run("rows = [1]")
    sandbox.post("sleep")
    [folder] = saved_folders(server, sandbox)
    (folder / "manifest").write_text("{")
    assert server.refusal("POST", f"{sandbox.path}/run", {"code": "rows"}).code == "snapshot_damaged"
    assert state(sandbox) == "sleeping"
    server.call("DELETE", sandbox.path)
    assert not folder.exists()
