"""The queue, deadlines, interrupts, and the ends of kernels."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import harness

# One write, so that a cell which is killed once it has printed has printed the whole line.
FOREVER = "import time; print('running\\n', end='', flush=True); time.sleep(600)"
DEAF = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\n" + FOREVER


def submit(sandbox, code):
    """Returns the task's path, once it has joined the queue."""
    return f"{sandbox.path}/tasks/{sandbox.post('run', code=code, background=True).task_id}"


def test_a_call_still_queued_at_its_deadline_never_runs(sandbox):
    task = sandbox.start(code=FOREVER)
    refusal = sandbox.server.refusal("POST", f"{sandbox.path}/run", {"code": "ran = True", "timeout_s": 0.2})
    assert (refusal.status, refusal.code) == (409, "context_busy")
    assert sandbox.run("6 * 7", context_id="other").text == "42"
    assert sandbox.post("contexts/python/interrupt").interrupted
    assert sandbox.finish(task).error_name == "KeyboardInterrupt"
    assert sandbox.run("'ran' in globals()").text == "False"
    assert not sandbox.post("contexts/python/interrupt").interrupted


def test_calls_run_in_the_order_they_came(sandbox):
    sandbox.run("order = []")
    for number in range(20):
        submit(sandbox, f"order.append({number})")
    assert sandbox.run("order == list(range(20))").text == "True"


def test_a_cell_that_ignores_interrupts_is_killed_with_its_children(sandbox):
    sandbox.run("import subprocess; child = subprocess.Popen(['sleep', '600'], start_new_session=True)")
    reply = sandbox.run(DEAF, timeout_s=1)
    assert (reply.error_name, reply.stdout, reply.timed_out) == ("TimeoutError", "running\n", True)
    assert (reply.state_lost, reply.generation) == (True, 2) and "killed" in reply.error["value"]
    after = sandbox.run("'child' in globals()")
    assert (after.text, after.state_lost, after.generation) == ("False", False, 2)
    harness.wait_until(lambda: "sleep" not in sandbox.exec("cat /proc/*/comm").stdout)


@pytest.mark.parametrize(
    ("ending", "cause"),
    [("os._exit(5)", "status 5"), ("ctypes.string_at(0)", "SIGSEGV"), ("os.kill(os.getpid(), 9)", "SIGKILL")],
)
def test_a_death_keeps_the_last_words_and_names_its_cause(sandbox, ending, cause):
    reply = sandbox.run(f"import ctypes, os; os.write(1, b'last words'); {ending}")
    assert (reply.error_name, reply.stdout, reply.state_lost) == ("KernelDied", "last words", True)
    assert cause in reply.error["value"] and reply.error["source"] == "broker"


def test_a_death_between_calls_is_told_once(sandbox):
    pid = sandbox.run("import os; os.getpid()").text
    sandbox.exec(f"kill -TERM {pid}")
    harness.wait_until(lambda: sandbox.server.call("GET", f"{sandbox.path}/contexts/python").state == "stopped")
    reply = sandbox.run("1")
    assert (reply.error, reply.state_lost, reply.generation) == (None, True, 2)
    assert any("SIGTERM" in notice for notice in reply.notices)
    reply = sandbox.run("1")
    assert (reply.state_lost, reply.notices) == (False, [])


def test_a_child_at_the_memory_limit_is_reported_and_not_blamed_for_a_later_death(server):
    with server.sandbox(limits={"memory_mb": 200}) as sandbox:
        reply = sandbox.run("import subprocess; subprocess.run(['python3', '-c', 'b\"x\" * 2**29']).returncode")
        assert reply.text != "0" and not reply.state_lost
        assert reply.text != "-9" or any("200 MB" in notice for notice in reply.notices)
        assert sandbox.run("import os; os.kill(os.getpid(), 9)").error_name == "KernelDied"


def test_a_restart_ends_the_running_cell_and_keeps_the_queue(sandbox):
    task = sandbox.start(code=DEAF)
    waiting = submit(sandbox, "6 * 7")
    assert sandbox.post("contexts/python/restart").generation == 2
    ended = sandbox.finish(task)
    assert (ended.error_name, ended.stdout, ended.state_lost) == ("KernelDied", "running\n", True)
    assert "restarted" in ended.error["value"]
    assert sandbox.finish(waiting).text == "42"


@pytest.mark.parametrize("route", ["", "/contexts/python"])
def test_deleting_answers_the_running_cell_and_refuses_what_waits(sandbox, route):
    with sandbox.stream(code=FOREVER) as running, ThreadPoolExecutor() as pool:
        next(event for event in running if event.type == "stdout")
        waiting = pool.submit(sandbox.server.refusal, "POST", f"{sandbox.path}/contexts/python/fork", {})
        harness.wait_until(lambda: len(sandbox.server.call("GET", f"{sandbox.path}/contexts").contexts) == 2)
        sandbox.server.call("DELETE", sandbox.path + route)
        assert waiting.result().status == 410
        *_, last = running
    assert (last.error_name, last.stdout) == ("KernelDied", "running\n") and "deleted" in last.error["value"]


@pytest.mark.parametrize("protected", [False, True])
@pytest.mark.parametrize(("method", "route"), [("POST", "/restart"), ("DELETE", "")])
def test_a_run_whose_code_was_not_sent_ends_alike_with_and_without_rollback(sandbox, protected, method, route):
    """The protected one is caught in the middle of its checkpoint."""
    stall = "lambda: (open('stalled', 'w').close(), time.sleep(600))"
    sandbox.run(f"import os, time; stall = {stall}")
    if protected:
        sandbox.run("os.register_at_fork(before=stall)")
    else:
        submit(sandbox, "stall()")
    task = sandbox.post("run", code="6 * 7", background=True, rollback_on_error=protected).task_id
    harness.wait_until(lambda: "stalled" in sandbox.exec("ls").stdout)
    sandbox.server.call(method, f"{sandbox.path}/contexts/python{route}")
    ended = sandbox.server.call("GET", f"{sandbox.path}/tasks/{task}?wait_s=120&wait_for=end")
    if route:
        assert (ended.state, ended.result["results"][0]["text"]) == ("done", "42")
    else:
        assert ended.error == {"code": "gone", "message": "the context was deleted; nothing ran"}


def test_text_and_results_arrive_in_the_order_they_were_made(sandbox):
    code = "import os\nfor i in range(200):\n    os.write(1, b'%d ' % i)\n    display(i)"
    with sandbox.stream(code=code) as events:
        seen = [event["text"].strip() if event.type == "stdout" else event.get("result") for event in events]
    seen = [item if isinstance(item, str) else "shown " + item["text"] for item in seen if item]
    assert seen == [item for i in range(200) for item in (str(i), f"shown {i}")]


def test_a_flood_starves_no_other_context(sandbox):
    sandbox.run("pass", context_id="other")
    task = sandbox.start(code="import os\nwhile True: os.write(1, b'x' * 65536)")
    assert [sandbox.run(f"{n} + 1", context_id="other").text for n in range(5)] == ["1", "2", "3", "4", "5"]
    sandbox.post("contexts/python/interrupt")
    assert sandbox.finish(task).error_name == "KeyboardInterrupt"
