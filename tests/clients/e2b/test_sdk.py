"""Runs sdk/*.test.mjs with the real @e2b/code-interpreter, at its oldest supported version and at its newest."""

import subprocess
from pathlib import Path

import pytest

import harness

SUITES = sorted(Path(__file__).parent.glob("sdk/*.test.mjs"))


@pytest.fixture(scope="module")
def server():
    with harness.start_server(config={"languages": {"toolchains": [str(harness.conda_env("kernels"))]}}) as running:
        yield running


@pytest.mark.node
@pytest.mark.conda("kernels")
@pytest.mark.parametrize("suite", SUITES, ids=lambda path: path.name.split(".")[0])
@pytest.mark.parametrize("client", ["e2b-2.7", "e2b-newest"])
def test_the_unmodified_sdk_works(server, client, suite):
    environment = harness.clean_environment(
        E2B_API_URL=f"{server.url}/e2b",
        E2B_SANDBOX_URL=f"{server.url}/e2b",
        E2B_API_KEY=server.key,
        E2B_DOMAIN="localhost",
        CLIENT_FOLDER=str(harness.client_folder(client)),
    )
    # The SDK leaves a timer of a minute behind when a cell is refused.
    command = ["node", "--test-reporter=spec", "--test-force-exit", suite]
    done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    assert (
        all(f"{outcome} 0" in done.stdout for outcome in ("fail", "cancelled", "skipped"))
        and "pass 0" not in done.stdout
    )
