"""Real frontends: @jupyterlab/services, jupyter console, jupyter_kernel_test, nbclient, and JupyterLab in Chromium."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pexpect
import pytest

from harness import BINARY, ROOT, cellblock, clean_environment, client_folder, wait_until


def run(*command, env, **options):
    done = subprocess.run(command, env=clean_environment(**env), capture_output=True, text=True, timeout=170, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def bridged(sandbox, desktop, tmp_path):
    """An environment in which the kernelspec `bridge` is the sandbox's Python context."""
    folder = tmp_path / "kernels/bridge"
    folder.mkdir(parents=True)
    argv = [BINARY, "attach", sandbox.id, "--connection-file", "{connection_file}"]
    (folder / "kernel.json").write_text(json.dumps({"argv": argv, "display_name": "bridge", "language": "python"}))
    return desktop(sandbox.server) | {"JUPYTER_PATH": str(tmp_path)}


@pytest.mark.node
def test_jupyterlab_services_drives_a_context_directly(server, sandbox):
    sandbox.run("answer = 42")
    script = client_folder("jupyter") / "services.js"
    run("node", script, server.url, f"{sandbox.id}.python", env={"CELLBLOCK_API_KEY": server.key})
    assert sandbox.run("after_restart").text == "1"


@pytest.mark.conda("jupyter")
def test_jupyter_kernel_test_passes_through_the_bridge(bridged):
    report = run("python", Path(__file__).with_name("conformance.py"), env=bridged).stderr
    assert re.search(r"Ran 12 tests .*\n\nOK \(skipped=1\)\n", report), report


@pytest.mark.conda("jupyter")
def test_the_console_reads_prompts_interrupts_and_leaves(server, sandbox, desktop):
    sandbox.run("answer = 6 * 7")
    environment = clean_environment(**desktop(server))
    arguments = ["attach", sandbox.id, "--", "--simple-prompt"]
    with pexpect.spawn(BINARY, arguments, env=environment, encoding="utf-8", timeout=90) as console:

        def enter(line, expected):
            console.expect(r"In \[\d+\]: ")
            console.sendline(line)
            console.expect(expected)

        enter("answer + 1000", r"Out\[\d+\]: 1042")
        enter("name = input('who' + '? ')", r"who\? ")
        console.sendline("Zoë")
        enter("import time; print('sleep' + 'ing', flush=True); time.sleep(600)", "sleeping")
        console.sendintr()
        console.expect("KeyboardInterrupt")
        enter("exit", pexpect.EOF)
    assert console.exitstatus == 0 and "Sanitizer" not in console.before
    wait_until(lambda: sandbox.id not in server.request("GET", "/jupyter/api/kernels")[1].decode())
    reply = sandbox.run("name")
    assert reply.text == "'Zoë'" and not reply.state_lost


@pytest.mark.parametrize(
    "flags, remedy", [([], "pipx install jupyter-console"), (["--lab"], "pipx install jupyterlab")]
)
def test_attach_says_how_to_install_a_missing_frontend(server, sandbox, tmp_path, flags, remedy):
    environment = {"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key, "PATH": str(tmp_path)}
    done = cellblock("attach", sandbox.id, *flags, env=environment, cwd=tmp_path)
    assert done.returncode == 2 and remedy in done.stderr and list(tmp_path.iterdir()) == []


def test_attach_names_the_contexts_that_there_are(server, sandbox):
    sandbox.post("contexts", context_id="analysis")
    done = cellblock(
        "attach", sandbox.id, "analisys", env={"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key}
    )
    assert done.returncode == 2 and "analysis" in done.stderr


@pytest.mark.conda("jupyter")
def test_the_fork_example_runs_against_a_server(server, desktop, tmp_path):
    shutil.copy(ROOT / "notebooks/fork_and_rollback.ipynb", tmp_path / "copy.ipynb")
    run("jupyter-execute", "--inplace", tmp_path / "copy.ipynb", env=desktop(server))
    executed = (tmp_path / "copy.ipynb").read_text()
    assert "original: 1000 rows, copy: 500 rows" in executed and "after the rollback: 1000 rows" in executed


@pytest.mark.conda("jupyter")
def test_the_debugging_example_mends_the_agents_context(sandbox, bridged, tmp_path):
    assert sandbox.run((ROOT / "notebooks/failing_call.py").read_text()).error_name == "ValueError"
    run("jupyter-execute", "--kernel_name=bridge", ROOT / "notebooks/debugging.ipynb", env=bridged)
    assert sandbox.run("revenue(orders)").text == "1337.5"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def jupyterlab(sandbox, environment, folder):
    """Yields the address of `cellblock attach --lab`, which is kept off the network."""
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate", "--LabApp.news_url=None"]
    options += ["--LabApp.extension_manager=readonly", "--IdentityProvider.token=lab"]
    settings = folder / ".jupyter/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    log = folder / ".lab.log"
    with open(log, "w") as output:
        command = [BINARY, "attach", sandbox.id, "--lab", "--", *options]
        lab = subprocess.Popen(command, env=clean_environment(**environment), cwd=folder, stderr=output)
    try:
        port = int(wait_until(lambda: re.search(r"http://127\.0\.0\.1:([1-9]\d*)/lab", log.read_text()), 120)[1])
        wait_until(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}"
    finally:
        lab.terminate()
        assert lab.wait(60) == 0, log.read_text()
    assert sandbox.server.key not in log.read_text()


@pytest.mark.node
@pytest.mark.conda("jupyter")
@pytest.mark.timeout(400)
def test_jupyterlab_opens_the_history_reads_a_variable_and_stops_at_a_breakpoint(modern_server, desktop, tmp_path):
    with modern_server.sandbox() as sandbox:
        sandbox.run("import pandas as pd\nsales = pd.Series({'north': 120, 'south': 80, 'west': 137})")
        sandbox.run("sales.plot.barh(figsize=(4.5, 1.3));")
        (tmp_path / "python.ipynb").write_text("earlier work")
        with jupyterlab(sandbox, desktop(modern_server), tmp_path) as address:
            screenshot = os.environ.get("CELLBLOCK_TEST_SCREENSHOT", tmp_path / "lab.png")
            page = f"{address}/lab/tree/python-2.ipynb?token=lab"
            run("node", client_folder("jupyter") / "lab.js", shutil.which("chromium"), page, screenshot, env={})
        assert (tmp_path / "python.ipynb").read_text() == "earlier work"
        reply = sandbox.run("best, slider.value")
        assert reply.text == "(0.41, 100)" and not reply.state_lost
