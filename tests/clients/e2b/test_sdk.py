"""Runs sdk/*.test.mjs with the real @e2b/code-interpreter, at its oldest supported version and at its newest."""

import subprocess
from pathlib import Path

import pytest

import harness

SUITES = sorted(Path(__file__).parent.glob("sdk/*.test.mjs"))


@pytest.fixture(scope="module")
def server():
    toolchains = [str(harness.conda_env(name)) for name in ("kernels", "ijava")]
    with harness.start_server(config={"languages": {"toolchains": toolchains}}) as running:
        yield running


def sdk_environment(server, client):
    return harness.clean_environment(
        E2B_API_URL=f"{server.url}/e2b",
        E2B_SANDBOX_URL=f"{server.url}/e2b",
        E2B_API_KEY=server.key,
        E2B_DOMAIN="localhost",
        CLIENT_FOLDER=str(harness.client_folder(client)),
    )


@pytest.mark.node
def test_a_paused_sandbox_survives_a_restart(tmp_path):
    def with_new_server(script):
        with harness.start_server(state_dir=tmp_path / "state") as server:
            load = "const { Sandbox } = require(process.env.CLIENT_FOLDER + '/node_modules/@e2b/code-interpreter')"
            command = ["node", "-e", f"{load}; (async () => {{ {script}; process.exit() }})()"]
            return subprocess.check_output(command, env=sdk_environment(server, "e2b-newest"), text=True, timeout=120)

    tmp_path.chmod(0o711)
    made = with_new_server(
        "const s = await Sandbox.create(); await s.runCode('kept = 41'); await s.pause(); console.log(s.sandboxId)"
    ).strip()
    said = with_new_server(
        f"const {{ state }} = await Sandbox.getInfo('{made}'), s = await Sandbox.connect('{made}');"
        "console.log(state, (await s.runCode('kept + 1')).text)"
    )
    assert said == "paused 42\n"


@pytest.mark.node
@pytest.mark.conda("kernels")
@pytest.mark.parametrize("suite", SUITES, ids=lambda path: path.name.split(".")[0])
@pytest.mark.parametrize("client", ["e2b-2.7", "e2b-newest"])
def test_the_unmodified_sdk_works(server, client, suite):
    environment = sdk_environment(server, client)
    # The SDK leaves a timer of a minute behind when a cell is refused.
    command = ["node", "--test-reporter=spec", "--test-force-exit", suite]
    done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    assert (
        all(f"{outcome} 0" in done.stdout for outcome in ("fail", "cancelled", "skipped"))
        and "pass 0" not in done.stdout
    )
