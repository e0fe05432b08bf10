import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from api.access.support import new_key, records, rules
from clients.mcp.conftest import start_stdio

import harness

FAULTY = {
    "command": sys.executable,
    "args": [str(Path(__file__).with_name("faulty_server.py"))],
    "env": {"TOKEN": "s3cret-token"},
}
# The reference server would listen on every address.
ON_LOOPBACK = """data:text/javascript,import net from "node:net"; const { listen } = net.Server.prototype;
net.Server.prototype.listen = function (port) {
  return listen.call(this, Number(port), "127.0.0.1", () => console.error(`port ${this.address().port}`)); };"""


def reference(name):
    return str(harness.client_folder("mcp-servers") / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js")


def having(**servers):
    return {"profiles": {"standard": {"mcp_servers": servers}}, "sandboxes": {"pool": 0}}


@contextlib.contextmanager
def everything_over_http(port=0):
    command = ["node", "--import", ON_LOOPBACK, reference("everything"), "streamableHttp"]
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=harness.clean_environment(PORT=str(port)), **options) as process:
        try:
            yield next(found[1] for line in process.stderr if (found := re.match(r"port (\d+)", line)))
        finally:
            process.kill()


@pytest.fixture(scope="module")
def faulty():
    absent = {"command": "/absent", "args": ["s3cret-token"]}
    with harness.start_server(config=having(faulty=FAULTY, absent=absent)) as server:
        yield server


@pytest.mark.node
def test_a_model_finds_and_calls_the_reference_servers_through_mcp_config(tmp_path):
    servers = {
        "everything": {"command": "node", "args": [reference("everything")], "autoApprove": []},
        "my-memory": {"command": "node", "args": [reference("memory")], "env": {"MEMORY_FILE_PATH": "${GRAPH}"}},
        "off": {"command": "false", "disabled": True},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}, indent=1), "utf-8-sig")
    with start_stdio("--mcp-config", tmp_path / "mcp.json", env={"GRAPH": str(tmp_path / "graph")}) as mcp:
        listed = json.dumps(mcp.ask("tools/list"))
        assert "everything, my-memory" in listed and "tools.search(" in listed and "get-sum" not in listed
        assert "tools.everything.get_sum(a: float, b: float)" in mcp.run("tools.search('sum of numbers')").text
        assert "is 5" in mcp.run("tools.everything.get_sum(2, 3)").text
        assert "'image'" in mcp.run("[block['type'] for block in tools.everything.get_tiny_image()]").text
        mcp.run("tools.my_memory.create_entities([{'name': 'Åsa', 'entityType': 'person', 'observations': []}])")
        assert "'Åsa'" in mcp.run("tools.my_memory.read_graph()['entities'][0]['name']").text
    assert "Åsa" in (tmp_path / "graph").read_text()


@pytest.mark.parametrize(
    "content, said",
    [
        ("{}", "needs an object named mcpServers"),
        ('{"mcpServers": {"a": {}}}', "either a command or a url"),
        ('{"mcpServers": {"a": {"url": "http://127.0.0.1:1", "type": "sse"}}}', "a.type"),
        ('{"mcpServers": {"a": {"command": "${NOT_SET_ANYWHERE}"}}}', "NOT_SET_ANYWHERE is not set"),
    ],
)
def test_a_bad_config_names_its_fault(tmp_path, content, said):
    (tmp_path / "mcp.json").write_text(content)
    done = harness.cellblock("mcp", "--mcp-config", tmp_path / "mcp.json")
    assert done.returncode != 0 and said in done.stderr


@pytest.mark.node
def test_a_server_over_http_works_and_may_restart(serve):
    code = "import asyncio; await asyncio.gather(*(tools.web.echo.aio(message=text) for text in ['語', 'b']))"
    with everything_over_http() as port:
        sandbox = serve(config=having(web={"url": f"http://127.0.0.1:{port}/mcp"})).create()
        assert sandbox.run(code).text == "['Echo: 語', 'Echo: b']"
    assert "the MCP server web failed" in sandbox.run(code).error["value"]
    with everything_over_http(port):
        assert sandbox.run(code).text == "['Echo: 語', 'Echo: b']"


def test_the_server_gets_its_own_credentials_and_the_code_none(faulty):
    with faulty.sandbox() as sandbox:
        assert sandbox.run("tools.faulty.secret_is_set()").text == "'[True, False]'"
        assert sandbox.run("tools.faulty.fail()").error["value"] == "faulty.fail: no such row"
        seen = [sandbox.run("import os; print(os.environ, tools.faulty); tools.absent.any()"), sandbox.description]
    assert "cannot be started" in seen[0].error["value"]
    assert "s3cret" not in json.dumps([*seen, faulty.call("GET", "/v1/profiles")]) + faulty.log()


@pytest.mark.parametrize(
    "tool, said, is_replaced",
    [("die", "exited with code 3", True), ("hang", "no answer within 2 s", True), ("ignore", "no answer", False)],
)
def test_a_server_that_dies_or_hangs_costs_only_that_call(faulty, tool, said, is_replaced):
    with faulty.sandbox() as sandbox:
        sandbox.run("first = tools.faulty.pid()")
        assert said in sandbox.run(f"tools.faulty.{tool}()", tool_timeout_s=2).error["value"]
        assert sandbox.run("tools.faulty.pid() != first").text == str(is_replaced)


def test_each_key_has_its_own_server_and_its_own_rules(faulty):
    named = {"call_tool:faulty": {"action": "deny"}, "call_tool:faulty.pid": {"action": "allow"}}
    user = new_key(faulty, policy=rules(**named))
    with faulty.sandbox() as admins, user.sandbox() as users:
        assert int(admins.run("int(tools.faulty.pid())").text) != int(users.run("int(tools.faulty.pid())").text)
        assert "policy denies" in users.run("tools.faulty.fail()").error["value"]
    assert [record.tool for record in records(user, operation="call_tool")] == ["faulty.pid", "faulty.fail"]
