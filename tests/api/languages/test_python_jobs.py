"""A Python job is forked from a template, and does what `python main.py` does."""

import os
import re
import signal
import textwrap
from pathlib import Path

import pytest

import harness

# With a stack limit of its own, a job starts a real interpreter, to which forks are compared.
COLD = {"limits": {"stack_mb": 8}}
WAY = "open('/proc/self/cmdline').read().count('launch_jobs')"
SAY_WAY = f"print({WAY})"

PROGRAMS = {
    "identity": """
        import os, sys, __main__
        print(sys.argv, sys.orig_argv, sys.path, sys.executable, sys.flags, os.getcwd(), __main__.__dict__ is globals())
        print([(k, type(v).__name__) for k, v in globals().items()], __name__, __file__, __doc__, __loader__.path)
        print(sorted(os.environ.items()), sorted(os.listdir('/proc/self/fd')), os.listdir(), os.listdir('/tmp'))
        print(os.umask(0), os.getuid(), sys.getrecursionlimit(), sys.meta_path[-1], 'cellblock' in str(sys.modules))
        import gc, signal, resource
        print(gc.isenabled(), [signal.getsignal(n) for n in range(1, 32)], signal.pthread_sigmask(0, []))
        print([resource.getrlimit(n) for n in (resource.RLIMIT_NOFILE, resource.RLIMIT_CPU, resource.RLIMIT_CORE)])
    """,
    "streams": """
        import sys
        for s in sys.stdin, sys.stdout, sys.stderr:
            print(s, s.buffer, s.errors, s.line_buffering, s.write_through, s.seekable(), s.isatty())
        print(repr(input('? ')), repr(sys.stdin.read()))
    """,
    "star_imports": """
        from statistics import *
        from io import *
        from sys import *
        from builtins import *
        print(mean([1, 2]), argv, repr(stdin.read()), file=stdout)
    """,
    "raw_stdin": "print(open(0, 'rb').read())",
    "traceback": "def f():\n    {}['k']\ntry:\n    f()\nexcept KeyError as e:\n    raise ValueError('é') from e",
    "library_traceback": "import json\nprint('before')\njson.loads('{')",
    "syntax_error": "print(1)\nx = (1,\n",
    "null_byte": "print(1)\0\nprint(2)",
    "warning": "import warnings\nwarnings.warn('old', DeprecationWarning)\n1 is 1",
    "exit_number": "print('out', end='')\nexit(3)",
    "exit_large": "raise SystemExit(258)",
    "exit_text": "import sys\nsys.exit('why')",
    "hard_exit": "import os\nprint('lost')\nos._exit(4)",
    "interrupt": "import atexit, signal\natexit.register(print, 'bye')\nsignal.raise_signal(signal.SIGINT)",
    "own_hook": "import sys\nsys.excepthook = lambda *a: print(a[1], sys.exc_info())\n1 / 0",
    "broken_hook": "import sys\nsys.excepthook = lambda *a: [][0]\n1 / 0",
    "exit_handlers": "import atexit\natexit.register(print, 1)\natexit.register(lambda: 1 / 0)\nraise SystemExit(2)",
    "thread": "import threading as t\nt.Thread(target=lambda: (t.main_thread().join(), print('late'))).start()",
    "finalizer": "class A:\n    def __del__(self): print('gone', word)\nword = 'now'\na = A()",
    "finalizer_after_error": "class A:\n    def __del__(self): print('gone')\na = A()\n1 / 0",
    "generator": "def g():\n    try: yield\n    finally: print('closed')\nx = g()\nnext(x)",
    "unclosed_file": "f = open('out.txt', 'w')\nf.write('kept')",
    "wrapped_stdout": "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.detach(), 'utf-16-le')\nprint('é')",
    "closed_stdout": "import os\nprint('lost')\nos.close(1)",
    "c_output": "import ctypes\nctypes.CDLL(None).puts(b'from C')",
    "children": """
        import multiprocessing, os, subprocess
        def square(n): return n * n
        if __name__ == '__main__':
            for method in 'fork', 'spawn':
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(square, [2]), flush=True)
            print(subprocess.run('exit 5', shell=True).returncode)
    """,
    "unittest": "import unittest as u, sys\nclass T(u.TestCase):\n    def test(self): self.fail()\nu.main(argv=['x'])",
    "pandas": "import pandas\nprint(pandas.DataFrame({f'col {n}': [n] for n in range(15)}))\npandas.Series([1])['x']",
}


def observed(reply):
    stderr = re.sub(r"0x[0-9a-f]+|in [\d.]+s", "", reply.stderr)
    return reply.stdout, stderr, reply.exit_code, reply.signal, reply.files


def test_a_job_is_a_fork_with_the_libraries_that_it_imports_and_no_others(job):
    loaded = "import sys\nprint([name for name in ('numpy', 'pandas', 'IPython') if name in sys.modules])\n"
    assert job("python", loaded + SAY_WAY).stdout == "[]\n1\n"
    assert job("python", loaded + "from pandas import Series").stdout == "['numpy', 'pandas']\n"
    assert job("python", loaded + SAY_WAY, **COLD).stdout == "[]\n0\n"


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_fork_does_what_the_interpreter_does(job, name):
    options = {"args": ["-c", "é ", ""], "stdin": "a\r\nü\nb", "env": {"OWN": "a=b"}, "fetch_files": ["out.txt"]}
    code = textwrap.dedent(PROGRAMS[name])
    assert observed(job("python", code, **options)) == observed(job("python", code, **options, **COLD))


@pytest.mark.parametrize("name", ["app/run me.py", "-x.py"])
def test_a_program_of_any_name_finds_its_neighbours(job, name):
    code = f"import sys, helper\nprint({WAY}, sys.argv, sys.path[0], __file__, repr(sys.stdin.read()))\nhelper.f()"
    files = [{"name": name, "content": code}, {"name": str(Path(name).with_name("helper.py")), "content": "f = 1"}]
    warm, cold = job("python", files=files), job("python", files=files, **COLD)
    assert (warm.stdout, warm.stderr) == ("1" + cold.stdout[1:], cold.stderr)
    assert "not callable" in warm.stderr


def test_what_a_fork_cannot_take_up_gets_a_real_interpreter(job):
    own_json = [{"name": "json.py", "content": "mine = True"}]
    assert job("python", "import json\nprint(json.mine)", files=own_json).stdout == "True\n"
    code = "import sys\nprint(sys.flags.hash_randomization, input())"
    assert job("python", code, env={"PYTHONHASHSEED": "0"}, stdin="in").stdout == "0 in\n"
    assert job("python", "import time\nprint(time.strftime('%z'))", env={"TZ": "XXX-9"}).stdout == "+0900\n"
    assert job("python", "print(1)", limits={"processes": 2}).stdout == "1\n"
    code = "import os, sys\nos.environ['OMP_NUM_THREADS'] = '1'\nprint('numpy' in sys.modules)\nif 0: import numpy"
    assert job("python", code).stdout == "False\n"


@pytest.mark.parametrize(
    ("code", "is_finalized"),
    [("pass", False), ("import pandas", False), ("many = [[] for _ in range(300_000)]", True)],
)
def test_a_small_program_is_spared_taking_the_interpreter_apart(job, code, is_finalized):
    """That would double the cost of a job."""
    tripwire = "from ctypes import pythonapi\npythonapi.Py_AtExit(pythonapi.abort)\n"
    assert job("python", tripwire + code).signal == ("SIGABRT" if is_finalized else None)


def test_jobs_share_no_random_state(job):
    code = (
        "import multiprocessing, pandas, numpy, random, tempfile, uuid\n"
        "print(numpy.random.rand(), random.random(), uuid.uuid4(), tempfile.mktemp(),"
        " bytes(multiprocessing.current_process().authkey).hex())"
    )
    assert len(set((job("python", code).stdout + job("python", code).stdout).split())) == 10


def test_nothing_of_one_job_is_in_the_memory_of_the_next(job):
    search = (
        "import re\nfound = set()\n"
        "with open('/proc/self/mem', 'rb', 0) as memory:\n"
        "    for start, end in re.findall(r'(?m)^(\\w+)-(\\w+) rw-p', open('/proc/self/maps').read()):\n"
        "        if (size := int(end, 16) - int(start, 16)) < 2**26:\n"
        "            memory.seek(int(start, 16)); found |= set(re.findall(rb'canary-[7]39(\\d)', memory.read(size)))\n"
        f"print(len(found), {WAY}, hasattr(re, 'mark')); re.mark = 1"
    )
    first = job("python", "input()\n" + search, env={"A": "canary-7391"}, args=["canary-7392"], stdin="canary-7393\n")
    assert (first.stdout, job("python", search).stdout) == ("3 1 False\n", "0 1 False\n")


def test_limits_and_figures_hold_for_a_fork(job):
    small, large = job("python", "pass"), job("python", "block = b'x' * (60 << 20)")
    assert small.memory_mb < 25 and 60 <= large.memory_mb < 85
    assert job("python", "block = b'x' * (200 << 20)", limits={"memory_mb": 64}).limit == "memory"
    spinning = job("python", "import os\nos.fork()\nwhile True: pass", limits={"cpu_s": 0.2})
    assert (spinning.limit, spinning.cpu_ms >= 200) == ("cpu_time", True)
    waiting = job("python", "import time\nprint('up', flush=True)\ntime.sleep(99)", timeout_s=1)
    assert (waiting.stdout, waiting.limit, waiting.signal) == ("up\n", "wall_time", "SIGKILL")
    assert job("python", "import sys\nprint(len(sys.stdin.read()))", stdin="x" * 3_000_000).stdout == "3000000\n"


def descendants(pid):
    for task in Path(f"/proc/{pid}/task").iterdir():
        for child in (task / "children").read_text().split():
            yield int(child)
            yield from descendants(child)


def test_a_dead_template_costs_no_job(serve):
    server = serve(config={"sandboxes": {"pool": 0}, "kernel": {"preload": []}})
    run = lambda: server.call("POST", "/v1/jobs", {"language": "python", "code": SAY_WAY}).stdout  # noqa: E731
    assert run() == "1\n"

    def templates():
        try:
            found = descendants(server.process.pid)
            return [pid for pid in found if b"launch_jobs" in Path(f"/proc/{pid}/cmdline").read_bytes()]
        except (FileNotFoundError, ProcessLookupError):  # The first job's sandbox is still being cleared up.
            return None

    os.kill(*harness.wait_until(templates), signal.SIGKILL)
    assert run() in ("0\n", "1\n")
    assert run() == "1\n"
