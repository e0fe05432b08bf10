"""A failure is reported as one, every call ends, and the reply says whether the variables survived."""

import pytest

ERRORS = {
    "1 +": "SyntaxError",
    "if 1:\n    a\n  b": "IndentationError",
    "return 1": "SyntaxError",
    "%no_such_magic": "UsageError",
    "%time 1 / 0": "ZeroDivisionError",
    "%%bash\nexit 4": "CalledProcessError",
    "import sys; sys.exit(3)": "SystemExit",
    "exit('why')": "SystemExit",
    "raise KeyboardInterrupt": "KeyboardInterrupt",
    "raise GeneratorExit": "GeneratorExit",
    "next(iter([]))": "StopIteration",
    "import asyncio; await asyncio.sleep(0); raise asyncio.CancelledError": "CancelledError",
    "class Odd:\n    def __repr__(self): raise OSError\nOdd()": "OSError",
    "class Mute(Exception):\n    def __str__(self): raise OSError\nraise Mute": "Mute",
    "import dataclasses\n@dataclasses.dataclass(frozen=True)\nclass Frozen(Exception): pass\nraise Frozen": "Frozen",
    "def a(): b()\ndef b(): a()\na()": "RecursionError",
    "input('name? ')": "EOFError",
}

ENDLESS = {
    "loop": "while True: pass",
    "sleep": "import time; time.sleep(600)",
    "await": "import asyncio; await asyncio.sleep(600)",
    "loop in a coroutine": "async def spin():\n    while True: pass\nawait spin()",
    "asyncio.run": "import asyncio; asyncio.run(asyncio.sleep(600))",
    "os.system": "import os\nwhile True: os.system('sleep 600')",
    "a mocked clock": "from unittest import mock\nwith mock.patch('time.monotonic', int):\n    while True: pass",
    "shell escape": "!sleep 600 | cat",
    "process pool": "import multiprocessing, time\nwith multiprocessing.Pool(1) as pool: pool.map(time.sleep, [600])",
    "repr": "class Slow:\n    def __repr__(self):\n        while True: pass\nSlow()",
    "displays": "shown = display(0, display_id=True)\nwhile True: shown.update(1)",
}


def test_each_failure_has_its_name_and_spares_the_context(sandbox):
    sandbox.run("kept = 1")
    for code, name in ERRORS.items():
        reply = sandbox.run(code)
        assert reply.error_name == name, code
        assert "cellblock_kernel" not in reply.error["traceback"] and len(reply.error["traceback"]) < 10_000
        assert sandbox.run("kept").text == "1", code


@pytest.mark.parametrize("leave", ["exit()", "quit(0)", "import sys; sys.exit()", "raise SystemExit(False)"])
def test_a_clean_exit_ends_only_the_cell(shared_sandbox, leave):
    reply = shared_sandbox.run(f"kept = 1; print('before')\n{leave}\nprint('after')")
    assert (reply.stdout, reply.stderr, reply.error) == ("before\n", "", None)
    assert shared_sandbox.run("kept, input()", stdin="open").text == "(1, 'open')"


def test_traceback_has_the_users_lines_and_no_others(sandbox):
    sandbox.put("helper.py", b"import json\ndef parse(text):\n    return json.loads(text)\n")
    trace = sandbox.run("\n\nimport helper\nhelper.parse('{')", env={"TOKEN": "s3cret"}).error["traceback"]
    assert '"<cell 1>", line 4' in trace and 'helper.py", line 3, in parse' in trace and "[3 frames in json]" in trace
    assert trace.count("File ") == 2 and "\x1b" not in trace and "s3cret" not in trace


def test_traceback_keeps_causes_and_groups(shared_sandbox):
    code = "try: {}['inner']\nexcept KeyError as cause: raise ExceptionGroup('all', [ValueError('one')]) from cause"
    trace = shared_sandbox.run(code).error["traceback"]
    assert "KeyError: 'inner'" in trace and "ValueError: one" in trace


@pytest.mark.parametrize("code", ["!exit 3", "lines = !exit 3"])
def test_failed_shell_escape_is_noticed(sandbox, code):
    assert sandbox.run(code).notices[-1] == "The command `exit 3` failed with exit code 3."
    assert sandbox.run("!true").notices == []


def test_a_call_queued_behind_a_failure_runs(shared_sandbox):
    first = shared_sandbox.start(code="import time; print('started'); time.sleep(0.3); 1 / 0")
    assert shared_sandbox.run("print('second')").stdout == "second\n"
    assert shared_sandbox.finish(first).error_name == "ZeroDivisionError"


@pytest.mark.parametrize("name", ENDLESS)
def test_a_deadline_interrupts_and_keeps_state_and_output(sandbox, name):
    sandbox.run("import signal; kept = 1; signal.signal(signal.SIGINT, signal.SIG_IGN)")
    reply = sandbox.run("print('so far')\n" + ENDLESS[name], timeout_s=0.7)
    assert (reply.timed_out, reply.state_lost, reply.stdout) == (True, False, "so far\n")
    assert sandbox.run("kept").text == "1"
    assert sandbox.exec("cat /proc/[0-9]*/comm").stdout.count("sleep") == 0


def test_a_deadline_spares_the_children_of_earlier_calls(sandbox):
    sandbox.run("import subprocess; older = subprocess.Popen(['sleep', '600'])")
    assert sandbox.run("newer = subprocess.Popen(['sleep', '600']); newer.wait()", timeout_s=1.5).timed_out
    assert sandbox.run("older.terminate(); older.wait(), newer.wait()").text == "(-15, -2)"


def test_an_interrupt_just_after_the_last_statement_changes_nothing(sandbox):
    reply = sandbox.run(
        "import os, signal, sys\nsent = []\ndef strike(frame, event, _):\n"
        "    if event == 'call' and frame.f_code.co_name in ('store_output', 'trigger', '_trigger', 'end_cell'):\n"
        "        if frame.f_locals.get('event', '').startswith('pre_'): return\n"
        "        sent.append(1); os.kill(os.getpid(), signal.SIGINT)\nsys.setprofile(strike)"
    )
    assert (reply.error, reply.stdout) == (None, "")
    assert sandbox.run("sys.setprofile(None); len(sent) > 2").text == "True"


STRIKE_EVER_LATER = """
import itertools, os, signal, sys
kernel, points, struck = get_ipython().kernel, itertools.count(), []
def answer(route, request, usual=kernel.answer):
    steps = iter(range(next(points)))
    def step(frame, event, _):
        if event in ('call', 'c_return') and next(steps, None) is None:
            sys.setprofile(None)
            struck.append(1)
            os.kill(os.getpid(), signal.SIGINT)
    struck.clear()
    sys.setprofile(step)
    try:
        usual(route, request)
    finally:
        sys.setprofile(None)
    print('struck' if struck else 'spared')
kernel.answer = answer
"""


@pytest.mark.parametrize("first", ["kept = 1", "get_ipython().run_cell('kept = 1')"])
def test_an_interrupt_at_any_point_of_a_cell_leaves_the_kernel_sound(sandbox, first):
    counts, outcomes = [sandbox.run(STRIKE_EVER_LATER).execution_count], set()
    while (reply := sandbox.run(f"{first}\nkept + 1", timeout_s=20)).stdout == "struck\n":
        outcomes.add(reply.error["name"] if reply.error else reply.text)
        counts.append(reply.execution_count)
    assert (reply.stdout, reply.text) == ("spared\n", "2")
    assert outcomes == {"KeyboardInterrupt", "2"}
    assert len(counts) > 100
    assert counts == list(range(1, len(counts) + 1))


@pytest.mark.parametrize(
    "hook",
    [
        "input_transformers_post.append(lambda lines: time.sleep(600))",
        "ast_transformers.append(types.SimpleNamespace(visit=lambda tree: time.sleep(600)))",
    ],
)
def test_a_deadline_reaches_a_transformer_before_the_cell(sandbox, hook):
    sandbox.run(f"import time, types; get_ipython().{hook}")
    reply = sandbox.run("1", timeout_s=0.7)
    assert (reply.timed_out, reply.state_lost) == (True, False)


def test_a_cell_that_ends_in_another_thread_does_not_shield_this_one(sandbox):
    sandbox.run(
        "import os, threading, time\nend = threading.Event()\n"
        "def later():\n"
        "    while not os.path.exists('go'): time.sleep(0.01)\n"
        "    get_ipython().run_cell(\"open('begun', 'w').close() or end.wait();\")\n"
        "(thread := threading.Thread(target=later)).start()"
    )
    sandbox.exec("touch go; until [ -e begun ]; do sleep 0.01; done")
    reply = sandbox.run("end.set() or thread.join() or time.sleep(600)", timeout_s=0.7)
    assert (reply.timed_out, reply.state_lost) == (True, False)


def test_a_deadline_reaches_a_callback_after_the_cell(sandbox):
    sandbox.run("import time")
    reply = sandbox.run("get_ipython().events.register('post_execute', lambda: time.sleep(600))", timeout_s=0.7)
    assert (reply.timed_out, reply.state_lost, reply.stdout) == (True, False, "")


def test_an_interrupted_await_runs_its_clean_up(shared_sandbox):
    shared_sandbox.run("import asyncio")
    reply = shared_sandbox.run("try: await asyncio.sleep(600)\nfinally: print('cleaned')", timeout_s=0.7)
    assert reply.timed_out and reply.stdout == "cleaned\n"


def test_a_deadline_ends_a_background_task_that_never_yields(sandbox):
    sandbox.run(
        "import asyncio, os\nasync def spin():\n    while not os.path.exists('go'): await asyncio.sleep(0.01)\n"
        "    open('spinning', 'w').close()\n    while True: pass\ntask = asyncio.create_task(spin())"
    )
    sandbox.exec("touch go; until [ -e spinning ]; do sleep 0.01; done")
    assert not sandbox.run("pass", timeout_s=0.3).state_lost
    assert sandbox.run("task.done()").text == "True"


def test_native_code_is_killed_and_files_stay(sandbox):
    sandbox.run("kept = 1; open('file', 'w').close()")
    reply = sandbox.run("import ctypes; sum(map(ctypes.CDLL(None).sleep, [600] * 9999))", timeout_s=0.5)
    assert reply.timed_out and reply.state_lost
    assert sandbox.run("import os; 'kept' in globals(), os.path.exists('file')").text == "(False, True)"


def test_the_context_can_be_mended_after_running_out_of_descriptors(sandbox):
    reply = sandbox.run(
        "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (99, 99))\n"
        "files = []\nwhile True: files.append(open('/dev/null'))"
    )
    assert reply.error_name == "OSError"
    assert sandbox.run("files.clear(); open('/dev/null').read()").text == "''"


def test_a_crash_names_its_signal(sandbox):
    reply = sandbox.run("import os; os.abort()")
    assert reply.error_name == "KernelDied" and "SIGABRT" in reply.error["value"]
    assert sandbox.run("2 + 2").text == "4"


def test_running_out_of_memory_names_the_limit(server):
    with server.sandbox(limits={"memory_mb": 200}) as sandbox:
        reply = sandbox.run("hog = [b'x' * 2**24 for _ in range(64)]")
        assert reply.error_name == "OutOfMemory" and "200" in reply.error["value"]
        assert sandbox.run("2 + 2").text == "4"
