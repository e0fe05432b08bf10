"""What each door offers of environments and profiles, and what a model is told."""

import json

import pytest

import harness

pytestmark = pytest.mark.conda
LIST_TOOLS = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


def descriptions(response):
    return {tool["name"]: tool["description"] for tool in response["result"]["tools"]}


def tools(server, query=""):
    return descriptions(server.call("POST", f"/mcp{query}", LIST_TOOLS, {"Accept": "application/json"}))


def test_an_environment_is_an_e2b_template(server):
    made = server.call("POST", "/e2b/sandboxes", {"templateID": "first"}, {"X-API-Key": server.key})
    assert made.templateID == "first"
    assert harness.Sandbox(server, made.sandboxID).run("import alpha; alpha.version").text == "'1.0'"
    server.call("DELETE", f"/v1/sandboxes/{made.sandboxID}")


def test_an_environment_is_a_kernelspec(server):
    assert "first" in server.call("GET", "/jupyter/api/kernelspecs").kernelspecs
    kernel = server.call("POST", "/jupyter/api/kernels", {"name": "first"})
    made = server.call("GET", "/v1/sandboxes").sandboxes[-1]
    assert (made["environment"], made["metadata"]) == ("first", {"created_by": "jupyter"})
    server.call("DELETE", f"/jupyter/api/kernels/{kernel.id}")
    assert server.request("POST", "/jupyter/api/kernels", {"name": "absent"})[0] == 404


def test_a_model_is_told_of_the_packages_that_its_sandbox_has(server):
    for fact in ("numpy, pandas, matplotlib, scipy, scikit-learn", "sleeps after 1 h idle"):
        assert fact in tools(server)["run_code"]
    with server.sandbox(environment="first", ttl_s=90) as sandbox:
        told = tools(server, f"?sandbox={sandbox.id}")["run_code"]
    assert "Python has alpha." in told and "ends after 90 s." in told
    flags = ["--environment", "first", "--state-dir", server.state_dir]
    answer = harness.cellblock("mcp", *flags, input=json.dumps(LIST_TOOLS) + "\n").stdout
    assert "Python has alpha." in descriptions(json.loads(answer))["run_code"]


def test_tools_and_profiles_follow_the_key(serve):
    small = {"limits": {"memory_mb": 400, "disk_mb": 100}, "network": {"allow": ["example.org"]}}
    server = serve(config={"profiles": {"small": small}, "sandboxes": {"pool": 0, "idle_s": 7200}})

    def key(**grants):
        return server.with_key(server.call("POST", "/v1/keys", grants).key)

    tenant = key(profiles=["small"], policy={"operations": {"write_file": {"action": "deny"}}})
    offered = tools(tenant)
    assert "write_file" not in offered and "exec_command" in offered and "write_file" in tools(server)
    for fact in ("400 MB memory, 100 MB disk", "open only to example.org.", "ends after 2 h idle"):
        assert fact in offered["run_code"]
    assert "no network, 2 GB memory" in tools(server)["run_code"]
    restricted = tools(key(profiles=["restricted"]))
    assert "exec_command" not in restricted and "plotly" not in restricted["run_code"]

    (profile,) = tenant.call("GET", "/v1/profiles").profiles
    assert (profile["name"], profile["is_default"], profile["allowed_hosts"]) == ("small", True, ["example.org"])
    assert len(server.call("GET", "/v1/profiles").profiles) == 3
