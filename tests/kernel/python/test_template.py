"""A kernel forked from the template is as good as new, and has nothing in common with another."""

import subprocess

import pytest

import harness

IS_PRELOADED = "import sys; 'pandas' in sys.modules"


def test_a_new_kernel_is_preloaded_and_blank(sandbox):
    reply = sandbox.run(
        "%who\nimport sys; print('pandas' in sys.modules, len(In), Out, hasattr(sys, 'last_value'))\n"
        "print(sys.modules['matplotlib.pyplot'].get_fignums())\n%history -g"
    )
    assert reply.execution_count == 1
    assert reply.stdout.startswith("Interactive namespace is empty.\nTrue 2 {} False\n[]\n")
    assert "fail()" not in reply.stdout


def test_preloaded_pandas_shows_tables_as_if_a_cell_had_imported_it(shared_sandbox):
    assert (
        "..." not in shared_sandbox.run("import pandas; pandas.DataFrame({f'column {n}': [n] for n in range(15)})").text
    )


def test_two_kernels_share_no_random_value(server, sandbox):
    code = (
        "import multiprocessing, numpy, random, tempfile, uuid\n"
        "print(numpy.random.rand(), random.random(), uuid.uuid4(), tempfile.mktemp(),"
        " bytes(multiprocessing.current_process().authkey).hex())"
    )
    with server.sandbox() as other:
        ours, theirs = sandbox.run(code).stdout.split(), other.run(code).stdout.split()
    assert len(set(ours + theirs)) == 10


def test_a_secret_of_one_sandbox_is_not_in_the_memory_of_the_next(server):
    search = (
        "import re\nfound = False\n"
        "with open('/proc/self/mem', 'rb', 0) as memory:\n"
        "    for start, end in re.findall(r'(?m)^(\\w+)-(\\w+) rw-p', open('/proc/self/maps').read()):\n"
        "        if (size := int(end, 16) - int(start, 16)) < 2**26:\n"
        "            memory.seek(int(start, 16)); found |= bool(re.search(rb'canary-[7]391', memory.read(size)))\n"
        "found"
    )
    with server.sandbox(env={"SECRET": "canary-7391"}) as first:
        assert first.run(search).text == "True"
    with server.sandbox() as second:
        assert second.run(search, context_id="forked-afterwards").text == "False"


def test_an_idle_kernel_gives_back_the_pages_that_it_only_read_and_keeps_those_it_changed(server, sandbox):
    pid = sandbox.run(
        "import gc, json, os, sys; json.JSONEncoder.item_separator = '~'; json.mark = [7]\n"
        "touched = sum(len(vars(module).copy()) for module in list(sys.modules.values()) if module)\nos.getpid()"
    ).text

    def own_kb():
        return int(sandbox.exec(f"grep RssAnon /proc/{pid}/status").stdout.split()[1])

    before = own_kb()
    harness.wait_until(lambda: own_kb() < before - 4000)
    assert sandbox.run("gc.collect(); json.JSONEncoder().encode([1, 2]), json.mark").text == "('[1~2]', [7])"
    with server.sandbox() as other:
        assert (
            other.run("import json; json.JSONEncoder().encode([1, 2]), hasattr(json, 'mark')").text
            == "('[1, 2]', False)"
        )


def test_what_the_template_cached_follows_the_sandbox(server):
    with server.sandbox(env={"TZ": "XXX-9", "TMPDIR": "/workspace"}) as sandbox:
        reply = sandbox.run("import tempfile, time; time.strftime('%z'), tempfile.gettempdir()")
        assert reply.text == "('+0900', '/workspace')"


def test_a_variable_read_at_start_up_takes_effect(server):
    with server.sandbox(env={"PYTHONHASHSEED": "0"}) as sandbox:
        assert sandbox.run("import sys; sys.flags.hash_randomization").text == "0"


@pytest.mark.conda("libraries")
@pytest.mark.parametrize("cpus", [1, 2])
def test_blas_threads_follow_the_limit(libraries_server, cpus):
    with libraries_server.sandbox(limits={"cpus": cpus}) as sandbox:
        assert sandbox.run(IS_PRELOADED).text == "True"
        code = "import threadpoolctl; {pool['num_threads'] for pool in threadpoolctl.threadpool_info()}"
        assert sandbox.run(code).text == f"{{{cpus}}}"


def test_an_ipykernel_that_does_not_fit_runs_as_stock(serve, tmp_path):
    venv = tmp_path / "venv"
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", "--system-site-packages", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "future.pth").write_text(
        "/usr/lib/python3/dist-packages\nimport ipykernel; ipykernel.version_info = (99, 0, 0)\n"
    )
    server = serve("--python", venv / "bin/python", config={"sandboxes": {"pool": 0}})
    with server.sandbox() as sandbox:
        assert sandbox.run("kept = 1; type(get_ipython()).__name__").text == "'ZMQInteractiveShell'"
        assert server.call("GET", f"{sandbox.path}/contexts/python/variables").variables[0]["name"] == "kept"
    harness.wait_until(lambda: "stock" in server.log())


def test_an_observer_of_the_shell_hears_of_changes(sandbox):
    sandbox.run("counts = []; get_ipython().observe(lambda change: counts.append(change.new), 'execution_count')")
    sandbox.run("6 * 7")
    reply = sandbox.run("counts[1] - counts[0], len(counts), _")
    assert (reply.text, reply.execution_count) == ("(1, 2, 42)", 3)
