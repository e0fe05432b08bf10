import json

import pytest

import harness

ACCEPT = {"Accept": "application/json, text/event-stream"}
MODERN = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
MIRRORS = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "run_code"}
WAITER = "import os, time; print('waiting')\nwhile not os.path.exists('go'): time.sleep(0.01)\nfinished = True"


def message(method, id=1, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({} if id is None else {"id": id})


def new_session(server):
    with server.open("POST", "/mcp", message("initialize", protocolVersion="2025-11-25")) as response:
        return {"Mcp-Session-Id": response.getheader("Mcp-Session-Id")}


def start_waiter(sandbox, headers, meta=None):
    arguments = {"code": WAITER, "timeout_s": 3600}
    call = message("tools/call", name="run_code", arguments=arguments, _meta={"progressToken": 1} | (meta or {}))
    return sandbox.server.open("POST", f"/mcp?sandbox={sandbox.id}", call, ACCEPT | headers)


def await_output(response):
    assert response.getheader("Content-Type") == "text/event-stream"
    assert any(b'"waiting"' in line for line in response)


def was_interrupted(sandbox):
    return sandbox.run("'finished' in dir()").text == "False"


def test_a_modern_client_cancels_by_hanging_up(sandbox):
    with start_waiter(sandbox, MIRRORS, MODERN) as response:
        await_output(response)
    assert was_interrupted(sandbox)


def test_a_legacy_sessions_call_survives_a_hang_up(server, sandbox):
    with start_waiter(sandbox, new_session(server) | {"X-Request-Id": "hangs-up"}) as response:
        await_output(response)
    assert server.refusal("POST", f"{sandbox.path}/run", {"code": "1", "timeout_s": 0.5}).code == "context_busy"
    sandbox.put("go", b"")
    assert not was_interrupted(sandbox)


def test_a_legacy_cancellation_reaches_only_its_own_session(server, sandbox):
    own, other = new_session(server), new_session(server)
    cancel = message("notifications/cancelled", None, requestId=1)
    with start_waiter(sandbox, own) as response:
        await_output(response)
        assert server.request("POST", "/mcp", cancel, other) == (202, b"")
        assert server.refusal("POST", f"{sandbox.path}/run", {"code": "1", "timeout_s": 0.5}).code == "context_busy"
        server.request("POST", "/mcp", cancel, own)
        assert b'"result"' not in response.read()
    assert was_interrupted(sandbox)


def test_a_session_belongs_to_its_key_and_can_be_ended(server):
    session = new_session(server)
    stranger = server.with_key(server.call("POST", "/v1/keys", {"name": "stranger"}).key)
    assert stranger.request("POST", "/mcp", message("ping"), session)[0] == 404
    assert server.request("POST", "/mcp", message("ping"), session)[0] == 200
    assert server.request("DELETE", "/mcp", headers=session)[0] == 200
    assert server.request("POST", "/mcp", message("ping"), session)[0] == 404


@pytest.mark.parametrize(
    "method, path, body, headers, status, code",
    [
        ("POST", "/mcp", b"{", {}, 400, -32700),
        ("POST", "/mcp", b"", {}, 400, -32600),
        ("POST", "/mcp", message("nothing"), {}, 200, -32601),
        ("POST", "/mcp", message("tools/call", name="nothing"), {}, 200, -32602),
        ("POST", "/mcp", message("ping"), {"MCP-Protocol-Version": "2020-01-01"}, 400, -32022),
        ("POST", "/mcp", message("tools/call", name="exec_command", _meta=MODERN), MIRRORS, 400, -32020),
        ("POST", "/mcp", message("ping"), {"Authorization": "Bearer wrong"}, 401, -31000),
        ("POST", "/mcp", message("ping"), {"Origin": "https://page.example"}, 403, -31000),
        ("POST", "/mcp", message("ping"), {"Host": "page.example"}, 403, -31000),
        ("POST", "/mcp?tools=stat", message("ping"), {}, 400, -32600),
        ("GET", "/mcp", None, {}, 405, -32600),
    ],
)
def test_each_mistake_has_its_status_and_code(server, method, path, body, headers, status, code):
    actual, data = server.request(method, path, body, headers)
    assert (actual, json.loads(data)["error"]["code"]) == (status, code)


def test_groups_add_tools(server):
    def names(query):
        return {tool["name"] for tool in server.call("POST", f"/mcp{query}", message("tools/list")).result["tools"]}

    assert names("?tools=jobs") - names("") >= {"run_job"}
    assert names("?tools=state") - names("") >= {"fork_context", "checkpoint", "rollback", "list_variables"}
    assert (
        names("?tools=coding,sandboxes,state,jobs,links")
        == names("?tools=all")
        > names("?tools=sandboxes")
        > {"create_sandbox"}
    )


def test_a_policy_holds_here_and_cut_output_that_cannot_be_saved_says_so(server):
    policy = {"default": "deny", "operations": {"run_code": {"action": "allow"}}}
    limited = server.with_key(server.call("POST", "/v1/keys", {"name": "limited", "policy": policy}).key)

    def tool(name, **arguments):
        return harness.Reply(limited.call("POST", "/mcp", message("tools/call", name=name, arguments=arguments)).result)

    assert tool("list_files").isError
    flood = tool("run_code", code="from PIL import Image; print('x' * 99999); Image.new('L', (4000, 9))")
    assert not flood.isError and "could not be saved" in flood.content[0]["text"]
    assert flood.content[1]["type"] == "image"


def test_the_server_stops_cleanly_with_an_unheard_call_running(serve):
    server = serve(config={"drain_s": 0.1})
    with start_waiter(server.create(), new_session(server)) as response:
        await_output(response)
    server.process.terminate()
    assert server.process.wait(60) == 0


def test_a_silent_call_without_a_progress_token_is_kept_alive(serve):
    server = serve(config={"http": {"keepalive_s": 0.05}})
    call = message(
        "tools/call", name="exec_command", arguments={"command": "until rm go; do sleep 0.01; done; echo ended"}
    )
    with server.sandbox() as sandbox:
        for accepted, filler in (("text/event-stream", b":\n"), ("application/json", b"\n")):
            with server.open("POST", f"/mcp?sandbox={sandbox.id}", call, {"Accept": accepted}) as response:
                assert (response.getheader("Content-Type"), response.readline()) == (accepted, filler)
                sandbox.put("go", b"")
                answer = json.loads(response.read().split(b"data: ")[-1])
            assert "ended" in answer["result"]["content"][0]["text"]
