"""A copy of a live context works with the libraries that are known to break across a fork, or it is refused."""

import pytest

CURED = {
    "openblas": ("import numpy as np; m = np.ones((400, 400)); m @ m", "int((m @ m)[0, 0])", "400"),
    "pyarrow": (
        "import pyarrow as pa; t = pa.table({'k': [1, 1, 2] * 9999}); t.group_by('k').aggregate([])",
        "t.group_by('k').aggregate([]).num_rows",
        "2",
    ),
    "sqlite in memory": (
        "import sqlite3; db = sqlite3.connect(':memory:'); db.execute('create table t as select 7 v')",
        "db.execute('select v from t').fetchall()",
        "[(7,)]",
    ),
    "scikit-learn": (
        "import numpy as np; from sklearn.ensemble import HistGradientBoostingRegressor as Model\n"
        "from threadpoolctl import threadpool_limits; threadpool_limits(2)\n"
        "x = np.arange(4000.0).reshape(-1, 2); fit = lambda: Model(max_iter=3).fit(x, x[:, 0]).n_iter_; fit()",
        "fit()",
        "3",
    ),
    "joblib": (
        "from joblib import Parallel, delayed\nwork = lambda: Parallel(2)(delayed(abs)(n) for n in (-1, -2)); work()",
        "work()",
        "[1, 2]",
    ),
    "thread pool": (
        "from concurrent.futures import ThreadPoolExecutor; pool = ThreadPoolExecutor(2); pool.submit(int).result()",
        "list(pool.map(abs, [-1, -2]))",
        "[1, 2]",
    ),
    "numba": (
        "import numba, numpy as np\n@numba.njit(parallel=True)\ndef total(a): return a.sum()\ntotal(np.ones(999))",
        "total(np.ones(5000))",
        "5000.0",
    ),
    "duckdb in memory": (
        "import duckdb; held = {'db': duckdb.connect(config={'threads': 3})}\n"
        "held['db'].execute('create table t as from range(300000)').execute('select count(*) from t')",
        "db = held['db']; seen = db.fetchall(), db.sql(\"select current_setting('threads')\").fetchall(); db.close()\n"
        "seen",
        "([(300000,)], [(3,)])",
    ),
    "tqdm": ("from tqdm import tqdm; list(tqdm(range(3)))", "sum(tqdm(range(4)))", "6"),
    "top-level await": (
        "import asyncio; queue = asyncio.Queue(); await queue.put(5); await asyncio.to_thread(int)",
        "await queue.get() + await asyncio.to_thread(abs, -1)",
        "6",
    ),
    "half-read file": (
        "import os; open('lines', 'w').write(''.join(f'{n}\\n' for n in range(50000)))\n"
        "lines = open('lines'); next(lines); os.remove('lines')",
        "sum(map(int, lines)) == sum(range(50000))",
        "True",
    ),
    "half-read folder": (
        "import os\nfor n in range(3000): open(f'{n}.txt', 'w').close()\nnames = os.scandir(); next(names)",
        "sum(entry.name.endswith('.txt') for entry in names) >= 2999",
        "True",
    ),
    "the code's own event loop": (
        "import asyncio, time; loop = asyncio.new_event_loop()",
        "loop.run_until_complete(asyncio.to_thread(time.sleep, 0.01)); loop.close(); 1",
        "1",
    ),
    "generator and lambda": ("g = (n * n for n in range(9)); next(g); f = lambda: next(g)", "f(), f()", "(1, 4)"),
    "plot": (
        "import matplotlib.pyplot as plt; plt.title('売上'); plt.show()",
        "plt.title('売上'); plt.savefig('a.png'); plt.close(); 1",
        "1",
    ),
}

REFUSED = {
    "polars": ("import polars as pl; pl.DataFrame({'k': [1, 2] * 9999}).group_by('k').len()", "Polars", None),
    "duckdb file": ("import duckdb; db = duckdb.connect('a.duckdb')", "a.duckdb", "db.close()"),
    "sqlite in WAL mode": (
        "import sqlite3; db = sqlite3.connect('a.db'); db.executescript('pragma journal_mode=wal; create table t(v)')",
        "a.db",
        "db.close()",
    ),
    "sqlite transaction": (
        "import sqlite3; db = sqlite3.connect('a.db'); db.execute('create table t(v)')\n"
        "db.execute('insert into t values (1)')",
        "a.db",
        "db.commit()",
    ),
    "running thread": (
        "import threading; done = threading.Event(); t = threading.Thread(target=done.wait, name='poller'); t.start()",
        "poller",
        "done.set(); t.join()",
    ),
    "busy pool worker": (
        "import threading, concurrent.futures as cf\n"
        "done = threading.Event(); job = cf.ThreadPoolExecutor().submit(done.wait)",
        "ThreadPoolExecutor",
        "done.set(); job.result()",
    ),
}

WARNED = {
    "child process": ("import subprocess; child = subprocess.Popen(['sleep', '60'])", "Child processes"),
    "socket": ("import socket; pair = socket.socketpair()", "2 open socket"),
    "queue": ("import multiprocessing; queue = multiprocessing.Queue()", "queues are shared"),
    "thread pool": ("from multiprocessing.pool import ThreadPool; pool = ThreadPool(1)", "ThreadPool stays"),
    "asyncio task": ("import asyncio; task = asyncio.create_task(asyncio.sleep(60))", "1 pending asyncio"),
    "memory map": ("import numpy as np; m = np.memmap('m.bin', mode='w+', shape=9)", "memory maps (/workspace/m.bin"),
}


def succeed(sandbox, code, **options):
    reply = sandbox.run(code, **options)
    assert reply.error is None, reply.error
    return reply


def fork(sandbox):
    return sandbox.post("contexts/python/fork", context_id="copy")["notices"]


@pytest.mark.conda("libraries")
@pytest.mark.parametrize("name", CURED)
def test_works_on_both_sides(libraries_sandbox, name):
    setup, use, expected = CURED[name]
    succeed(libraries_sandbox, setup)
    assert fork(libraries_sandbox) == []
    assert succeed(libraries_sandbox, use, context_id="copy").text == expected
    assert succeed(libraries_sandbox, use).text == expected


@pytest.mark.conda("libraries")
@pytest.mark.parametrize("name", REFUSED)
def test_is_refused_with_the_cause_and_no_harm(libraries_sandbox, name):
    sandbox, (setup, cause, remedy) = libraries_sandbox, REFUSED[name]
    succeed(sandbox, setup + "\nkept = 1")
    refusal = sandbox.server.refusal("POST", f"{sandbox.path}/contexts/python/fork", {})
    assert refusal.status == 409 and cause in refusal.message
    assert succeed(sandbox, "kept").text == "1"
    if remedy:
        succeed(sandbox, remedy)
        fork(sandbox)
        assert succeed(sandbox, "kept", context_id="copy").text == "1"


@pytest.mark.parametrize("name", WARNED)
def test_what_stays_shared_is_named(sandbox, name):
    setup, notice = WARNED[name]
    succeed(sandbox, setup)
    assert notice in " ".join(fork(sandbox))


def test_half_written_file_is_flushed_once_and_named(sandbox):
    succeed(sandbox, "files = [open('log.txt', 'a')]; files[0].write('once')")
    assert "log.txt" in " ".join(fork(sandbox))
    succeed(sandbox, "files[0].close()", context_id="copy")
    assert succeed(sandbox, "files[0].close(); open('log.txt').read()").text == "'once'"


@pytest.mark.parametrize(
    "make",
    [
        "import multiprocessing as m; pool = m.Pool(1)",
        "import concurrent.futures as c; pool = c.ProcessPoolExecutor(1)",
    ],
)
def test_process_pool_fails_in_the_copy_instead_of_hanging(sandbox, make):
    use = "list(pool.map(abs, [-1]))"
    succeed(sandbox, f"{make}; {use}")
    assert "process pools" in " ".join(fork(sandbox))
    assert sandbox.run(use, context_id="copy").error_name in ("ValueError", "BrokenProcessPool")
    assert succeed(sandbox, use).text == "[1]"


def test_copy_draws_the_same_random_numbers(sandbox):
    succeed(sandbox, "import random, numpy")
    fork(sandbox)
    draw = "random.random(), numpy.random.rand()"
    assert succeed(sandbox, draw, context_id="copy").text == succeed(sandbox, draw).text


def test_logging_handler_writes_to_the_context_that_logs(sandbox):
    succeed(sandbox, "import logging; logging.basicConfig(format='%(message)s')")
    fork(sandbox)
    assert succeed(sandbox, "logging.error('from the copy')", context_id="copy").stderr == "from the copy\n"
    original = succeed(sandbox, "pass")
    assert (original.stderr, original.notices) == ("", [])


@pytest.mark.parametrize("server", ["system"], indirect=True)
def test_copies_of_copies_grow_neither_stack_nor_descriptors_and_memory_by_little(sandbox):
    measure = (
        "import inspect, os\n"
        "anonymous = next(line for line in open('/proc/self/status') if line.startswith('RssAnon'))\n"
        "print(len(inspect.stack(0)), len(os.listdir('/proc/self/fd')), anonymous.split()[1])"
    )

    def roll_back(times):
        for _ in range(times):
            assert sandbox.run("v = 2; 1 / 0", rollback_on_error=True).notice_codes == ["rolled_back"]
        return [int(figure) for figure in succeed(sandbox, measure).stdout.split()]

    succeed(sandbox, "v = 1\n" + measure)
    depth, descriptors, kilobytes = roll_back(5)
    after = roll_back(60)
    assert after[:2] == [depth, descriptors] and after[2] - kilobytes < 60 * 150
    assert succeed(sandbox, "v").text == "1"


@pytest.mark.conda("kernel7")
@pytest.mark.parametrize("server", ["kernel7"], indirect=True)
def test_a_subinterpreter_is_named_as_the_cause_of_a_refusal(sandbox):
    sandbox.run("from concurrent import interpreters; other = interpreters.create()")
    assert "subinterpreter" in sandbox.server.refusal("POST", f"{sandbox.path}/contexts/python/fork", {}).message
    sandbox.run("other.close()")
    assert sandbox.run("kept = 1; 1 / 0", rollback_on_error=True).notice_codes == ["rolled_back"]
