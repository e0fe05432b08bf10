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
def test_script_prints_what_python_would(box, name):
    code, expected = SCRIPTS[name]
    reply = box.run(code)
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
def test_standard_input_reaches_every_reader(shared_box, reader):
    assert shared_box.run(reader, stdin="é\n2\n").stdout == "é\n2\n"
    assert shared_box.run("!cat").stdout == ""


def test_standard_input_keeps_its_line_ends(shared_box):
    assert shared_box.run("import sys; print(sys.stdin.read(), end='')", stdin="a\r\nb\r").stdout == "a\r\nb\r"


def test_each_call_can_choose_a_start_method(box):
    for method in ("spawn", "fork"):
        reply = box.run(f"import multiprocessing as m; m.set_start_method('{method}'); m.get_start_method()")
        assert reply.text == repr(method)


def test_unread_input_does_not_reach_the_next_call(shared_box):
    assert shared_box.run("input()", stdin="line\n" * 20_000).text == "'line'"
    assert shared_box.run("input()").error_name == "EOFError"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_finds_what_cells_defined(box, method):
    box.run(
        "import collections, math, multiprocessing, os.path\nPair = collections.namedtuple('Pair', 'a b')\n"
        "POWER = 2\nscale = lambda n: n * 10\nprint('only once')"
    )
    reply = box.run(
        "POWER += 1\ndef work(n): return Pair(n, scale(int(math.pow(n, POWER))))\n"
        f"if __name__ == '__main__':\n    with multiprocessing.get_context('{method}').Pool(1) as pool:\n"
        "        print(pool.map(work, [2, 3]))"
    )
    assert (reply.stdout, reply.stderr) == ("[Pair(a=2, b=80), Pair(a=3, b=270)]\n", "")


def test_a_loop_that_an_earlier_call_ended_is_replaced(box):
    box.run("import asyncio\ndef main(): return asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 5))")
    for ending in ("asyncio.run(asyncio.sleep(0))", "asyncio.get_event_loop().close()"):
        assert box.run(ending).error is None
        assert box.run("main()").text == "5"


def test_a_task_goes_on_between_calls(box):
    box.run(
        "import asyncio\nasync def later():\n    await asyncio.sleep(0.05); open('done', 'w').close()\n"
        "task = asyncio.create_task(later())"
    )
    assert box.exec("until [ -e done ]; do sleep 0.01; done", timeout_s=30).exit_code == 0


def test_a_signal_handler_that_raises_between_calls_spares_the_context(box):
    pid = box.run(
        "import os, signal\ndef fail(*_): open('rang', 'w').close(); raise TimeoutError('too late')\n"
        "signal.signal(signal.SIGUSR1, fail)\nos.getpid()"
    ).text
    box.exec(f"kill -USR1 {pid}; until [ -e rang ]; do sleep 0.01; done")
    assert box.run("os.getpid()").text == pid


def test_an_alarm_ends_with_its_call(shared_box):
    shared_box.run("import signal; signal.alarm(600)")
    assert shared_box.run("signal.alarm(0)").text == "0"


def test_each_call_shows_its_warnings(shared_box):
    for _ in range(2):
        assert "careful" in shared_box.run("import warnings; warnings.warn('careful')").stderr


def test_the_context_works_after_its_globals_are_cleared(box):
    box.run("globals().clear();")
    assert box.run("__name__").text == "'__main__'"


@pytest.mark.conda("kernel7")
@pytest.mark.parametrize("server", ["kernel7"], indirect=True)
def test_progress_bars_are_text_not_widgets(box):
    reply = box.run("from tqdm.auto import tqdm\nfor _ in tqdm(range(3)): pass")
    assert reply.results == [] and "3/3" in reply.stderr


def test_a_file_left_open_is_flushed(box):
    box.run("report = open('report.txt', 'w'); report.write('whole')")
    assert box.get("report.txt") == (200, b"whole")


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
    with server.sandbox(env={"MODE": "base"}) as box:
        assert box.run('%%bash\nprintf %s "$MODE"', env={"MODE": value}).stdout == value
        assert box.run("import os, time; time.strftime('%z')", env={"TZ": "XXX-9"}).text == "'+0900'"
        box.run("while True: pass", env={"MODE": "stuck", "EXTRA": "1"}, timeout_s=0.3)
        assert box.run("os.environ['MODE'], os.getenv('EXTRA'), time.strftime('%z')").text == "('base', None, '+0000')"


def test_file_names_in_any_script(box):
    box.put("夏 ü.csv", b"\xff\r\n")
    reply = box.run("import shutil; shutil.copy('夏 ü.csv', '結果.bin')")
    assert reply.files == ["結果.bin"] and box.get("結果.bin") == (200, b"\xff\r\n")


def test_first_calls_in_parallel_share_one_kernel(box):
    with ThreadPoolExecutor(6) as pool:
        pids = set(pool.map(lambda _: box.run("import os; os.getpid()", context_id="new").text, range(6)))
    assert len(pids) == 1 and None not in pids
