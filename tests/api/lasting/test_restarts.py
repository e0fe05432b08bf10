import random
import shutil

import pytest
from api.lasting.kills import kill_during_saves
from api.lasting.support import LEAN, await_save, notice, on, saved_folders, state, stop

import harness
from harness import Sandbox


@pytest.fixture
def start(serve, tmp_path):
    tmp_path.chmod(0o711)
    return lambda **more: serve(config=LEAN | more, state_dir=tmp_path / "state")


def test_a_stopped_broker_saves_every_sandbox_for_the_next(start):
    first = start(drain_s=0)
    plain, paused, busy, brief = first.create(env={"STAGE": "one"}), first.create(), first.create(), first.create()
    fleeting, default = first.create(durable=False), Sandbox(first, "default")
    for sandbox in plain, paused, busy, default:
        saved = sandbox.run("rows = [1]; _ = open('f', 'w').write('a')")
    paused.post("pause")
    await_save(busy, busy.run("rows.append(2)"))
    task = busy.start(code="rows.append(3); print('on', flush=True); import time; time.sleep(600)")
    plain.run("rows.append(2)")
    brief.post("sleep")
    stop(first, "terminate")

    second = start()
    plain, paused, busy = (on(second, sandbox) for sandbox in (plain, paused, busy))
    assert [state(on(second, each)) for each in (plain, paused, fleeting)] == ["sleeping", "paused", "ended"]
    reply = plain.run("import os; rows, open('f').read(), os.environ['STAGE']")
    assert (reply.text, reply.restored["cause"], reply.notices) == ("([1, 2], 'a', 'one')", "restart", [])
    assert plain.exec("echo $STAGE").stdout == "one\n"
    assert second.refusal("POST", f"{paused.path}/run", {"code": "1"}).code == "sandbox_paused"
    assert paused.post("resume").state == "running" and paused.run("rows").text == "[1]"
    reply = busy.run("rows")
    assert reply.text == "[1, 2]" and task.rsplit("/")[-1] in notice(reply, "left_behind")
    reply = Sandbox(second, "default").run("rows")
    assert (reply.text, reply.sandbox_id, reply.state_lost) == ("[1]", saved.sandbox_id, False)
    assert on(second, brief).run("1").text == "1"


def test_after_a_kill_only_a_current_save_comes_back_unasked(start):
    first = start()
    current, behind, restarted, remade, deleted = sandboxes = [first.create() for _ in range(5)]
    for sandbox, reply in [(sandbox, sandbox.run("total = 1")) for sandbox in sandboxes]:
        await_save(sandbox, reply)
    first.call("DELETE", deleted.path)
    restarted.post("contexts/python/restart")
    first.call("DELETE", f"{remade.path}/contexts/python")
    remade.post("contexts", context_id="python")
    unsaved = first.create()
    # Still running at the kill, so that no save can have followed.
    for sandbox in behind, unsaved:
        sandbox.run("total = 2")
        sandbox.start(code="open('f', 'w').close(); print('on', flush=True); import time; time.sleep(600)")
    stop(first, "kill")

    second = start()
    reply = on(second, current).run("total")
    assert (reply.text, reply.restored["cause"], reply.notices) == ("1", "crash", [])
    for sandbox in restarted, remade:
        assert on(second, sandbox).run("total").error_name == "NameError"
    for sandbox in unsaved, behind:
        reply = on(second, sandbox).run("total")
        assert reply.error_name == "NameError" and reply.state_lost and notice(reply, "files_outdated")
    assert "restore_context" in notice(reply, "restore_available")
    assert on(second, behind).post("contexts/python/restore").execution_count == 1
    assert on(second, behind).run("total").text == "1"
    assert state(on(second, deleted)) == "ended" and not saved_folders(second, deleted)


def test_a_sleeper_follows_the_operators_changes(start):
    first = start(profiles={"gone": {}})
    shrunk, orphan = first.create(), first.create(profile="gone")
    shrunk.put("f", b"a")
    stop(first, "terminate")
    second = start(limits={"memory_mb": 1500})
    assert on(second, shrunk).get("f") == (200, b"a")
    assert second.call("GET", shrunk.path).limits["memory_mb"] == 1500
    assert "no profile gone" in second.refusal("POST", f"{orphan.path}/run", {"code": "1"}).message
    second.call("DELETE", orphan.path)


def test_kills_during_saves_leave_no_wrong_value(tmp_path):
    tmp_path.chmod(0o711)
    assert sum(kill_during_saves(harness.BINARY, tmp_path / "state", 4, random.Random(13)).values()) == 4


def test_a_context_that_two_kills_catch_before_its_first_save_owns_up_both_times(start):
    """It is never quiet, so it is never saved. Only the second broker lives to commit the rest."""
    busy = "kept = 1; print('on', flush=True); import time; time.sleep(600)"
    first = start()
    sandbox = first.create()
    sandbox.start(code=busy)
    sandbox.exec("true")  # Its receipt is written after the list of contexts.
    stop(first, "kill")
    for folder in saved_folders(first, sandbox):
        shutil.rmtree(folder)

    second = start()
    sandbox = on(second, sandbox)
    told = sandbox.start(
        code="import os, time; kept = 1; print('on', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.01)"
    )
    sandbox.post("run", code=busy, background=True)
    sandbox.put("go", b"")
    assert sandbox.finish(told).state_lost
    harness.wait_until(lambda: any((folder / "manifest").exists() for folder in saved_folders(second, sandbox)))
    stop(second, "kill")

    reply = on(start(), sandbox).run("'kept' in globals()")
    assert (reply.text, reply.state_lost, "variables_lost" in reply.notice_codes) == ("False", True, True)
