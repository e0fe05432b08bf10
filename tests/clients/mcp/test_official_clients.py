import json
import subprocess

import pytest

import harness
from harness.process import SANITIZER_REPORT

pytestmark = pytest.mark.node

SCENARIOS = {
    "2025-11-25": "server-initialize ping tools-list resources-list dns-rebinding-protection server-session-lifecycle"
    " server-sse-multiple-streams",
    "2026-07-28": "tools-list http-header-validation server-sse-multiple-streams server-stateless caching"
    " sep-2164-resource-not-found",
}
# These call fixture tools or prompts, which a real server does not have.
INAPPLICABLE = {
    "sep-2575-server-rejects-undeclared-capability",
    "sep-2575-missing-capability-http-400",
    "sep-2575-http-server-no-independent-requests-on-stream",
    "sep-2575-server-no-log-without-loglevel",
    "sep-2549-prompts-list-caching-hints",
}


def node(script, *arguments, key=""):
    command = ["node", harness.client_folder("mcp") / script, *arguments]
    done = subprocess.run(command, env=harness.clean_environment(KEY=key), capture_output=True, text=True, timeout=170)
    assert done.returncode == 0 and not SANITIZER_REPORT.search(done.stderr), done.stderr
    return done.stdout


@pytest.mark.parametrize("edition", ["v1", "v2-modern"])
def test_a_client_on_stdio_sets_a_variable_plots_it_and_cancels(edition):
    assert node("session.js", edition, harness.BINARY, "mcp") == "9 tools\n"


@pytest.mark.parametrize("edition", ["v1", "v2", "v2-modern"])
def test_a_client_over_http_does_the_same(server, sandbox, edition):
    assert node("session.js", edition, f"{server.url}/mcp?sandbox={sandbox.id}", key=server.key) == "9 tools\n"


def test_structured_results_fit_their_schemas(server, sandbox):
    url = f"{server.url}/mcp?sandbox={sandbox.id}&tools=all&structured=1"
    assert node("session.js", "v1", url, key=server.key) != "9 tools\n"


@pytest.mark.parametrize("version", SCENARIOS)
def test_the_conformance_scenarios_that_apply_pass(server, version):
    report = json.loads(
        node("conformance.js", f"{server.url}/mcp", version, *SCENARIOS[version].split(), key=server.key)
    )
    for scenario, checks in report.items():
        assert any(check["status"] == "SUCCESS" for check in checks), scenario
    checks = [check for checks in report.values() for check in checks if check["id"] not in INAPPLICABLE]
    assert [check for check in checks if check["status"] in ("FAILURE", "WARNING")] == []
