"""An ordinary script behaves as it does under `python script.py`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import harness

SCRIPTS = {
    "argparse": (
        "import argparse; p = argparse.ArgumentParser(); p.add_argument('--n', default=3); print(p.parse_args().n)",
        "3\n",
    ),
    "name and file": ("import os; print(__name__, os.path.dirname(__file__))", "__main__ /workspace\n"),
    "unittest.main": (
        "import unittest\nclass T(unittest.TestCase):\n    def test(self): print('ran')\nunittest.main()",
        "ran\n",
    ),
    "text stream": (
        "import sys; sys.stdout.reconfigure(line_buffering=True); out = sys.stdout\n"
        "print(out.fileno(), out.isatty(), out.encoding, out is sys.__stdout__)",
        "1 False utf-8 True\n",
    ),
    "no other threads": ("import threading; print(threading.active_count())", "1\n"),
    "asyncio.run twice": (
        "import asyncio\nfor n in 1, 2: print(asyncio.run(asyncio.sleep(0, n)))\nprint(await asyncio.sleep(0, 3))",
        "1\n2\n3\n",
    ),
    "tasks beside await": (
        "import asyncio\ntask = asyncio.create_task(asyncio.sleep(0, 'done'))\nprint(await task)",
        "done\n",
    ),
    "a helper with its own loop, beside await": (
        "import asyncio\ndef helper(): return asyncio.run(asyncio.sleep(0, 1))\n"
        "task = asyncio.create_task(asyncio.sleep(0, 2))\nprint(helper())\nprint(await task)",
        "1\n2\n",
    ),
    "get_event_loop": (
        "import asyncio\nasyncio.run(asyncio.sleep(0))\n"
        "print(asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 4)))",
        "4\n",
    ),
    "get_event_loop in a function": (
        "import asyncio\ndef main(): return asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 4))\n"
        "asyncio.run(asyncio.sleep(0))\nprint(main())",
        "4\n",
    ),
    "os.system": (
        "import os, pickle\n"
        "print(os.system('exit 3'), os.system('kill $$'), pickle.loads(pickle.dumps(os.system))(':'))",
        "768 15 0\n",
    ),
    "alarm": (
        "import signal\nsignal.signal(signal.SIGALRM, lambda *_: print('rang'))\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.01, 10); import time; time.sleep(0.3); signal.alarm(0);",
        "rang\n",
    ),
    "pickled class": (
        "import dataclasses, pickle\n@dataclasses.dataclass\nclass P: x: int\nprint(pickle.loads(pickle.dumps(P(1))))",
        "P(x=1)\n",
    ),
    "doctest.testmod": (
        "import doctest\ndef f():\n    '''\n    >>> 1\n    1\n    '''\nprint(doctest.testmod())",
        "TestResults(failed=0, attempted=1)\n",
    ),
    "doctest in a string": ("text = '''\n>>> 1\n... 2'''\nprint(text)", "\n>>> 1\n... 2\n"),
    "indented as a whole": ("    a = 1\n    print(a)", "1\n"),
    "bare magic": ("cd /workspace", "/workspace\n"),
    "BOM and CRLF": ("\ufeffprint('''a\r\nb''')\r\n", "a\nb\n"),
    "python in a shell escape": ("!python -c 'print(6 * 7)'", "42\n"),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_script_prints_what_python_would(sandbox, name):
    code, expected = SCRIPTS[name]
    reply = sandbox.run(code)
    assert (reply.error, reply.stdout) == (None, expected)


@pytest.mark.parametrize(
    "reader",
    [
        "print(input()); print(input())",
        "import sys; print(sys.stdin.read(), end='')",
        "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read());",
        "print(open(0).read(), end='')",
        "import fileinput; print(*fileinput.input(), sep='', end='')",
        "!cat",
        "%%bash\ncat\n: more of the script",
    ],
)
def test_standard_input_reaches_every_reader(shared_sandbox, reader):
    assert shared_sandbox.run(reader, stdin="é\n2\n").stdout == "é\n2\n"
    assert shared_sandbox.run("!cat").stdout == ""


def test_standard_input_keeps_its_line_ends(shared_sandbox):
    assert shared_sandbox.run("import sys; print(sys.stdin.read(), end='')", stdin="a\r\nb\r").stdout == "a\r\nb\r"


def test_each_call_can_choose_a_start_method(sandbox):
    for method in ("spawn", "fork"):
        reply = sandbox.run(f"import multiprocessing as m; m.set_start_method('{method}'); m.get_start_method()")
        assert reply.text == repr(method)


def test_unread_input_does_not_reach_the_next_call(shared_sandbox):
    assert shared_sandbox.run("input()", stdin="line\n" * 20_000).text == "'line'"
    assert shared_sandbox.run("input()").error_name == "EOFError"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_finds_what_cells_defined(sandbox, method):
    sandbox.run(
        "import collections, math, multiprocessing, os.path\nPair = collections.namedtuple('Pair', 'a b')\n"
        "POWER = 2\nscale = lambda n: n * 10\nprint('only once')"
    )
    reply = sandbox.run(
        "POWER += 1\ndef work(n): return Pair(n, scale(int(math.pow(n, POWER))))\n"
        f"if __name__ == '__main__':\n    with multiprocessing.get_context('{method}').Pool(1) as pool:\n"
        "        print(pool.map(work, [2, 3]))"
    )
    assert (reply.stdout, reply.stderr) == ("[Pair(a=2, b=80), Pair(a=3, b=270)]\n", "")


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_get_real_values_and_no_statement_runs_again(sandbox, method):
    sandbox.run(
        "import multiprocessing, numpy, threading, xml.dom.minidom\n"
        "def effect(value):\n    with open('effects', 'a') as log: log.write('x')\n    return value\n"
        "big = effect(numpy.ones(3_000_000)); big *= 5\nlock = effect(threading.Lock()); sink = open('sink', 'w')\n"
        "class Settings:\n    rate = effect(1)\nSettings.rate = 2\n"
        "@effect\ndef work(scale=effect(1)):\n"
        "    return float(big.sum()) * Settings.rate * scale, xml.dom.minidom.__name__\n"
        "def locked():\n    with lock: pass\ndef write(): sink.write('x')\n"
        "def guarded(held=lock): pass\n"
        f"def ask(task):\n    with multiprocessing.get_context('{method}').Pool(1) as pool: return pool.apply(task)"
    )
    assert sandbox.run("ask(work)").text == "(30000000.0, 'xml.dom.minidom')"
    assert sandbox.run("big[0] += 1; ask(work)[0]").text == "30000002.0"
    for task, name in ("locked", "lock"), ("write", "sink"), ("guarded", "guarded"):
        assert f"the global '{name}' could not be copied" in sandbox.run(f"ask({task})").error["value"]
    assert sandbox.get("effects") == (200, b"x" * 5)


def test_a_loop_that_an_earlier_call_ended_is_replaced(sandbox):
    sandbox.run("import asyncio\ndef main(): return asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 5))")
    for ending in ("asyncio.run(asyncio.sleep(0))", "asyncio.get_event_loop().close()"):
        assert sandbox.run(ending).error is None
        assert sandbox.run("main()").text == "5"


def test_a_task_goes_on_between_calls(sandbox):
    sandbox.run(
        "import asyncio\nasync def later():\n    await asyncio.sleep(0.05); open('done', 'w').close()\n"
        "task = asyncio.create_task(later())"
    )
    assert sandbox.exec("until [ -e done ]; do sleep 0.01; done", timeout_s=30).exit_code == 0


def test_a_signal_handler_that_raises_between_calls_spares_the_context(sandbox):
    pid = sandbox.run(
        "import os, signal\ndef fail(*_): open('rang', 'w').close(); raise TimeoutError('too late')\n"
        "signal.signal(signal.SIGUSR1, fail)\nos.getpid()"
    ).text
    sandbox.exec(f"kill -USR1 {pid}; until [ -e rang ]; do sleep 0.01; done")
    assert sandbox.run("os.getpid()").text == pid


def test_an_alarm_ends_with_its_call(shared_sandbox):
    shared_sandbox.run("import signal; signal.alarm(600)")
    assert shared_sandbox.run("signal.alarm(0)").text == "0"


def test_each_call_shows_its_warnings(shared_sandbox):
    for _ in range(2):
        assert "careful" in shared_sandbox.run("import warnings; warnings.warn('careful')").stderr


def test_the_context_works_after_its_globals_are_cleared(sandbox):
    sandbox.run("globals().clear();")
    assert sandbox.run("__name__").text == "'__main__'"


@pytest.mark.conda("kernel7")
@pytest.mark.parametrize("server", ["kernel7"], indirect=True)
def test_progress_bars_are_text_not_widgets(sandbox):
    reply = sandbox.run("from tqdm.auto import tqdm\nfor _ in tqdm(range(3)): pass")
    assert reply.results == [] and "3/3" in reply.stderr


def test_a_file_left_open_is_flushed(sandbox):
    sandbox.run("report = open('report.txt', 'w'); report.write('whole')")
    assert sandbox.get("report.txt") == (200, b"whole")


def test_a_file_ends_as_under_python(tmp_path):
    (tmp_path / "job.py").write_text(
        "import atexit, concurrent.futures, sys, threading\natexit.register(print, 'last')\n"
        "pool = concurrent.futures.ThreadPoolExecutor(); pool.submit(int)\n"
        "threading.Timer(0.2, print, ['thread']).start()\nprint(sys.argv[1:])\n1 / 0"
    )
    done = harness.cellblock("run", "job.py", "--", "a b", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "['a b']\nthread\nlast\n") and '"job.py", line 6' in done.stderr


def test_env_lasts_for_one_call(server):
    value = 'it\'s "two"\nlines $HOME'
    with server.sandbox(env={"MODE": "base"}) as sandbox:
        assert sandbox.run('%%bash\nprintf %s "$MODE"', env={"MODE": value}).stdout == value
        assert sandbox.run("import os, time; time.strftime('%z')", env={"TZ": "XXX-9"}).text == "'+0900'"
        sandbox.run("while True: pass", env={"MODE": "stuck", "EXTRA": "1"}, timeout_s=0.3)
        assert (
            sandbox.run("os.environ['MODE'], os.getenv('EXTRA'), time.strftime('%z')").text == "('base', None, '+0000')"
        )


def test_file_names_in_any_script(sandbox):
    sandbox.put("夏 ü.csv", b"\xff\r\n")
    reply = sandbox.run("import shutil; shutil.copy('夏 ü.csv', '結果.bin')")
    assert reply.files == ["結果.bin"] and sandbox.get("結果.bin") == (200, b"\xff\r\n")


def test_first_calls_in_parallel_share_one_kernel(sandbox):
    with ThreadPoolExecutor(6) as pool:
        pids = set(pool.map(lambda _: sandbox.run("import os; os.getpid()", context_id="new").text, range(6)))
    assert len(pids) == 1 and None not in pids
