"""Each library is built, installed outside the checkout, and used as the manual and the examples use it."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from clients.sdk.programs import TYPESCRIPT, address_of, assert_prints_what_the_manual_shows, documented, output_of

import harness
from harness import BINARY, ROOT, png_size, wait_until

ANSWER = "The orders from the EU come to 20100.0.\n"
OFFLINE = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"]


@pytest.fixture(scope="module")
def python():
    return harness.conda_env("sdk") / "bin/python"


@pytest.fixture(scope="module")
def installed(python, repository, tmp_path_factory):
    """The variables that put the wheel's content on Python's path."""
    folder = tmp_path_factory.mktemp("wheel")
    output_of([python, "-m", "pip", "wheel", *OFFLINE, "-w", folder, repository / "sdk/python"])
    output_of([python, "-m", "pip", "install", *OFFLINE, "--target", folder / "site", *folder.glob("*.whl")])
    assert (folder / "site/cellblock/py.typed").exists()
    return {"PYTHONPATH": str(folder / "site")}


def test_the_generated_files_match_the_brokers_document(server):
    def check(document):
        command = [sys.executable, "-B", "-m", "sdk.generator", "--check"]
        return subprocess.run(command, cwd=ROOT, input=json.dumps(document), capture_output=True, text=True)

    document = server.call("GET", "/openapi.json")
    current = check(document)
    assert current.returncode == 0, current.stdout + current.stderr
    del document["components"]["schemas"]["Run"]["properties"]["stdout"]
    drifted = check(document)
    assert drifted.returncode == 1 and "generated.ts" in drifted.stdout and "api.py" in drifted.stdout


def test_every_package_has_the_brokers_version(server):
    version = server.call("GET", "/openapi.json").info["version"]
    for manifest in ("package.json", "sdk/typescript/package.json"):
        assert json.loads((ROOT / manifest).read_text())["version"] == version
    assert f'\nversion = "{version}"\n' in (ROOT / "sdk/python/pyproject.toml").read_text()


def with_private_broker(folder):
    (folder / "tmp").mkdir()
    return {"PATH": f"{Path(BINARY).parent}:{os.environ['PATH']}", "TMPDIR": str(folder / "tmp")}


@pytest.mark.conda("sdk")
def test_the_wheel_runs_the_manual_on_a_private_broker_that_leaves_nothing(python, installed, tmp_path):
    with socket.socket() as deaf_proxy:
        deaf_proxy.bind(("127.0.0.1", 0))
        variables = {"no_proxy": "", "http_proxy": f"http://127.0.0.1:{deaf_proxy.getsockname()[1]}"}
        variables |= installed | with_private_broker(tmp_path)
        printed = output_of([python, "-c", documented("python")], cwd=tmp_path, **variables)
    assert_prints_what_the_manual_shows(printed, "python")
    assert min(png_size((tmp_path / "plot.png").read_bytes())) > 100
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_private_broker_ends_when_its_program_is_killed(tmp_path):
    code = "import cellblock; cellblock.Sandbox().exec('echo up; sleep 600', on_stdout=print)"
    env = harness.clean_environment(PYTHONPATH=str(ROOT / "sdk/python"), **with_private_broker(tmp_path))
    with subprocess.Popen([sys.executable, "-uc", code], env=env, stdout=subprocess.PIPE) as program:
        assert program.stdout.readline() == b"up\n" and list((tmp_path / "tmp").iterdir())
        program.send_signal(signal.SIGKILL)
    wait_until(lambda: not list((tmp_path / "tmp").iterdir()), timeout_s=25)


@pytest.mark.parametrize(
    "script, cause", [(None, "CELLBLOCK_URL"), ("echo no namespaces >&2; exit 1", "no namespaces")]
)
def test_a_private_broker_that_cannot_start_says_why(tmp_path, script, cause):
    if script:
        (tmp_path / "cellblock").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "cellblock").chmod(0o755)
        for name in ("chmod", "rm"):
            (tmp_path / name).symlink_to(shutil.which(name))
    code = "import cellblock\ntry: cellblock.Sandbox()\nexcept cellblock.CellblockError as error: print(error)"
    assert cause in output_of([sys.executable, "-c", code], PATH=str(tmp_path), PYTHONPATH=str(ROOT / "sdk/python"))


@pytest.mark.conda("sdk")
def test_python_installs_from_git_and_runs_the_agent_loop(python, repository, server, tmp_path):
    source = f"git+file://{repository}#subdirectory=sdk/python"
    output_of([python, "-m", "pip", "install", *OFFLINE, "--target", tmp_path, source])
    shutil.copy(ROOT / "examples/agent_loop.py", tmp_path)
    assert output_of([python, "agent_loop.py"], cwd=tmp_path, **address_of(server)) == ANSWER


@pytest.mark.conda("sdk")
@pytest.mark.parametrize("name", ["with_langchain.py", "with_ipython_and_pydantic.py"])
def test_python_works_with_other_libraries(python, installed, server, tmp_path, name):
    for source in (ROOT / "examples/langchain_tool.py", Path(__file__).parent / name):
        shutil.copy(source, tmp_path)
    variables = installed | address_of(server) | {"LANGSMITH_TRACING": "false", "IPYTHONDIR": str(tmp_path)}
    assert output_of([python, name], cwd=tmp_path, **variables).endswith("passed\n")


@pytest.mark.node
def test_the_tarball_runs_the_manual_and_the_typescript_tests(node_project, server):
    printed = output_of(["node", "manual.mjs"], cwd=node_project, **address_of(server))
    assert_prints_what_the_manual_shows(printed, "ts")
    tests = sorted(node_project.glob(f"{TYPESCRIPT}/*.test.mjs"))
    report = output_of(["node", "--test", "--test-reporter=tap", *tests], cwd=node_project, **address_of(server))
    assert len(tests) == 2 and "# fail 0\n# cancelled 0\n# skipped 0\n" in report


@pytest.mark.node
def test_typescript_installs_from_git_and_runs_the_agent_loop(node_project, npm_install, repository, server, tmp_path):
    npm_install(tmp_path, f"git+file://{repository}")
    shutil.copy(node_project / "examples/agent_loop.mjs", tmp_path)
    assert output_of(["node", "agent_loop.mjs"], cwd=tmp_path, **address_of(server)) == ANSWER
    assert (tmp_path / "node_modules/cellblock/sdk/typescript/dist/index.d.ts").exists()
