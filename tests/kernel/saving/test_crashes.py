"""Automatic saves, and what a context holds after its kernel has died."""

import pytest
from kernel.saving.save_steps import CRASH, describe, lost_names, run_and_await_save, sleep

import harness

# Its save lasts until the file `go` exists, and leaves the saving process's id in the file `saver`.
SLOW = """
import os, time
class Slow:
    def __reduce__(self):
        with open('saver.new', 'w') as file: file.write(str(os.getpid()))
        os.rename('saver.new', 'saver')
        return list, (), None, self.items()
    def items(self):
        while not os.path.exists('go'):
            time.sleep(0.001)
            yield object()
slow = Slow()
"""


def await_saver(sandbox):
    harness.wait_until(lambda: sandbox.get("saver")[0] == 200)
    return int(sandbox.get("saver")[1])


def await_failure(sandbox):
    harness.wait_until(lambda: f"event=save_failed sandbox_id={sandbox.id}" in sandbox.server.log())


def test_a_crash_costs_only_its_cell(sandbox):
    run_and_await_save(sandbox, "rows = [1, 2]")
    crash = sandbox.run("rows.clear(); " + CRASH)
    assert (crash.error_name, crash.state_lost) == ("KernelDied", False)
    assert "variables from before this cell" in crash.error["value"]
    reply = sandbox.run("rows")
    assert (reply.text, reply.execution_count, reply.restored) == ("[1, 2]", 2, {"cause": "crash", "lost": []})
    assert sandbox.run("1").restored is None


def test_an_outdated_save_is_only_offered_and_outlasts_later_ones(sandbox):
    run_and_await_save(sandbox, "total = 1")
    assert sandbox.server.refusal("POST", f"{sandbox.path}/contexts/python/restore", {})["code"] == "no_save"
    sandbox.run(SLOW + "total = 2")
    sandbox.run("total = 3")
    assert sandbox.run(CRASH).state_lost
    reply = sandbox.run("total")
    assert (reply.error_name, reply.restored, reply.notice_codes) == ("NameError", None, ["restore_available"])
    assert "restore_context" in reply.notices[0] and "cells 2 to 3" in reply.notices[0]
    sleep(sandbox)
    assert sandbox.post("contexts/python/restore")["execution_count"] == 1
    assert sandbox.run("total").text == "1"


def test_a_rollback_outdates_the_save(sandbox):
    sandbox.run(SLOW + "total = 1")
    sandbox.post("contexts/python/checkpoints")
    run_and_await_save(sandbox, "del slow; total = 2")
    sandbox.post("contexts/python/rollback")
    sandbox.run(CRASH)
    assert sandbox.run("total").error_name == "NameError"


def test_a_restart_forgets_the_save(sandbox):
    run_and_await_save(sandbox, "total = 1")
    sandbox.post("contexts/python/restart")
    assert describe(sandbox)["saved_count"] is None
    sandbox.run(CRASH)
    assert sandbox.run("total").error_name == "NameError"


def test_a_save_that_kills_its_kernel_is_not_tried_again_unasked(sandbox):
    run_and_await_save(
        sandbox, "import os\nclass Bomb:\n    def __reduce__(self): return os._exit, (7,)\nbomb = Bomb()"
    )
    sandbox.run(CRASH)
    reply = sandbox.run("'bomb' in globals()")
    assert (reply.text, reply.state_lost, reply.notice_codes) == ("False", True, ["load_failed"])
    assert "exited with status 7" in reply.notices[0] and lost_names(reply) == ["*"]


def test_cells_run_beside_a_save_and_do_not_see_it(sandbox):
    count = sandbox.run(SLOW + "import random; random.seed(1); total = 1").execution_count
    saver = await_saver(sandbox)
    reply = sandbox.run(f"""
total = 2
scores = [int(open(f'/proc/{{pid}}/oom_score_adj').read()) for pid in ({saver}, 'self')]
print(scores[0] > scores[1], random.random() == random.Random(1).random())
os.wait()""")
    assert (reply.stdout, reply.error_name, reply.notices) == ("True True\n", "ChildProcessError", [])
    assert describe(sandbox)["saved_count"] is None
    sandbox.put("go", b"")
    harness.wait_until(lambda: describe(sandbox)["saved_count"] in (count, count + 1))


def test_a_killed_save_is_reported_and_the_last_one_is_kept(sandbox):
    count = run_and_await_save(sandbox, "total = 1").execution_count
    sandbox.run(SLOW)
    sandbox.exec(f"kill -9 {await_saver(sandbox)}")
    await_failure(sandbox)
    assert describe(sandbox)["saved_count"] == count
    assert sandbox.run("del slow").notice_codes == ["save_failed"]


def test_a_kernel_that_cannot_fork_saves_itself_and_gives_way_to_a_cell(sandbox):
    thread = "import threading; threading.Thread(target=time.sleep, args=[999]).start()\n"
    kernel = int(sandbox.run("data = bytearray(2**20)" + SLOW + thread + "os.getpid()").text)
    assert await_saver(sandbox) == kernel
    assert run_and_await_save(sandbox, "del slow; data.append(1); total = 1").notices == []
    sandbox.run(CRASH)
    assert sandbox.run("total").text == "1"


def test_at_the_memory_limit_the_save_dies_and_the_kernel_lives(server):
    with server.sandbox(limits={"memory_mb": 400}) as sandbox:
        sandbox.run(SLOW + "data = bytearray(b'a') * 150 * 2**20")
        await_saver(sandbox)
        reply = sandbox.run("data[::4096] = b'b' * (len(data) // 4096); more = b'c' * 120 * 2**20; del slow; data[0]")
        assert (reply.text, reply.generation) == ("98", 1) and "process_out_of_memory" in reply.notice_codes


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ('{"event": "blob", "size": 1, "name": "../x"}\n', "malformed part"),
        ('{"event": "blob", "size": 1125899906842624}\n', "over its limit"),
        ('{"event": "blob", "size": 9}\nshort', "ended early"),
        ('{"event": "done"}\n', "out of order"),
        ("x" * 40_000, "too long a line"),
    ],
    ids=["name", "size", "short", "empty", "line"],
)
def test_a_malformed_save_is_refused_with_its_cause(sandbox, sent, cause):
    stream = ('{"event": "begun"}\n' + sent).encode()
    sandbox.run(f"""
from cellblock_kernel.saving import requests
requests._Sender.send_all = lambda self, _: self.socket.sendall({stream!r})
""")
    await_failure(sandbox)
    reply = sandbox.run("1")
    assert (reply.text, reply.notice_codes) == ("1", ["save_failed"]) and cause in reply.notices[0]


def test_giving_way_in_the_middle_of_a_part_is_no_failure(sandbox):
    sandbox.run("""
import os, threading, time
from cellblock_kernel.saving.requests import _Sender
threading.Thread(target=time.sleep, args=[999]).start()
data, send = os.urandom(2**20), _Sender._send
def send_half_and_wait(self, part):
    if len(part) == 2**20:
        send(self, part[:2**19]); _Sender._send = send
        with open('saver.new', 'w') as file: file.write('0')
        os.rename('saver.new', 'saver')
        while True: self.check()
    send(self, part)
_Sender._send = send_half_and_wait
""")
    await_saver(sandbox)
    assert run_and_await_save(sandbox, "1").notices == sandbox.run("2").notices == []
