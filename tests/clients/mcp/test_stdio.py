import json
import signal

import pytest

import harness

MODERN = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
SLEEPER = "import time; kept = 'still here'; print('asleep'); time.sleep(3600)"


@pytest.fixture(params=["in-process", "through a server"])
def client(request, mcp, server, start_mcp):
    if request.param == "in-process":
        return mcp
    return start_mcp(env={"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key})


def start_sleeper(client, id):
    arguments = {"code": SLEEPER, "timeout_s": 3600}
    client.send("tools/call", id, name="run_code", arguments=arguments, _meta={"progressToken": "p"})
    counts = [0]
    while (progress := client.receive()["params"])["message"] != "asleep":
        counts.append(progress["progress"])
    assert progress["progressToken"] == "p" and progress["progress"] > max(counts)


def next_response(client):
    return next(message for message in iter(client.receive, None) if "id" in message)


@pytest.mark.parametrize(
    "asked, agreed", [("2024-11-05", "2024-11-05"), ("2026-07-28", "2025-11-25"), ("1999", "2025-11-25")]
)
def test_initialize_agrees_on_a_legacy_version(mcp, asked, agreed):
    assert mcp.ask("initialize", protocolVersion=asked)["result"]["protocolVersion"] == agreed


def test_each_request_chooses_its_era(client):
    assert client.ask("server/discover", _meta=MODERN)["result"]["supportedVersions"] == ["2026-07-28"]
    assert client.ask("tools/list", _meta=MODERN)["result"]["resultType"] == "complete"
    assert client.ask("ping", _meta=MODERN)["error"]["code"] == -32601
    assert client.ask("ping")["result"] == {}
    future = MODERN | {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}
    assert client.ask("tools/list", _meta=future)["error"]["data"]["requested"] == "2099-01-01"


@pytest.mark.parametrize(
    "line, code",
    [(b"{", -32700), (b"\xff", -32700), (b"{}", -32600), (b"[]", -32600), (b"9" * (9 << 20), -32700)],
    ids=lambda value: str(value)[:9],
)
def test_a_bad_line_is_refused_and_the_next_is_served(client, line, code):
    client.write(line + b"\n\r\n")
    refusal = client.receive()
    assert refusal["error"]["code"] == code and "id" not in refusal
    client.write(b'\xef\xbb\xbf{"jsonrpc": "2.0", "id": "after", "method": "ping"}\r\n')
    assert client.receive()["id"] == "after"


def test_a_request_that_cannot_be_read_is_refused_under_its_id(client):
    decoys = {"id": 0, "text": '"}, "id": 1, \\'}
    for request, cause in [
        ({"params": decoys | {"code": "#" * (9 << 20)}, "id": 'la"st'}, "8388608 bytes"),
        ({"id": 7, "params": decoys | {"n": 2**64}}, "too big integer"),
        ({"id": -(2**70), "params": decoys}, "too big"),
        ({"params": json.loads("[" * 70 + "]" * 70), "id": "語"}, "depth"),
    ]:
        client.write(json.dumps({"jsonrpc": "2.0", "method": "ping"} | request).encode() + b"\n")
        refusal = client.receive()
        assert refusal["id"] == request["id"] and cause in refusal["error"]["message"]
    client.write(json.dumps([{"id": 1, "params": [2**64]}, {"method": "notice"}, {"id": "2"}]).encode() + b"\n")
    assert [refusal["id"] for refusal in client.receive()] == [1, "2"]


def test_only_the_revision_with_batches_takes_them(client):
    call = {"name": "exec_command", "arguments": {"command": "echo batched"}}
    batch = [{"method": "tools/call", "id": 1, "params": call}, {"method": "ping", "id": 2}, {"method": "notice"}]
    line = json.dumps([{"jsonrpc": "2.0"} | message for message in batch]).encode() + b"\n"
    client.ask("initialize", protocolVersion="2025-03-26")
    client.write(line)
    assert sorted(response["id"] for response in client.receive()) == [1, 2]
    client.ask("initialize", protocolVersion="2025-06-18")
    client.write(line)
    assert client.receive()["error"]["code"] == -32600


def test_a_running_call_reports_progress_lets_others_pass_and_can_be_cancelled(client):
    start_sleeper(client, 7)
    client.send("notifications/cancelled", requestId="7")
    client.send("tools/call", 8, name="run_code", arguments={"code": "kept", "timeout_s": 0.5})
    assert "context_busy" in str(next_response(client)), 'the id "7" is not the id 7'

    client.send("notifications/cancelled", requestId=7)
    client.send("tools/call", 9, name="run_code", arguments={"code": "kept"})
    response = next_response(client)
    assert response["id"] == 9 and "still here" in str(response)


@pytest.mark.parametrize("ending", ["end of input", "SIGTERM"])
def test_it_ends_cleanly_in_the_middle_of_a_call(start_mcp, ending):
    client = start_mcp()
    start_sleeper(client, 1)
    if ending == "SIGTERM":
        client.process.send_signal(signal.SIGTERM)
    else:
        client.process.stdin.close()
    assert client.process.wait(60) == 0


def test_requests_from_a_file_are_all_answered(tmp_path):
    call = {"name": "run_code", "arguments": {"code": "import os; os.system('cat; echo child'); 1"}}
    (tmp_path / "in").write_text(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}))
    with open(tmp_path / "in") as requests:
        done = harness.cellblock("mcp", input=None, stdin=requests)
    assert "child" in json.loads(done.stdout)["result"]["content"][0]["text"]


def test_with_a_server_it_works_in_the_named_sandbox(server, sandbox, start_mcp):
    sandbox.run("origin = 'rest'")
    client = start_mcp("--sandbox", sandbox.id, env={"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key})
    assert client.run("origin").text == "'rest'"


def test_a_wrong_key_or_a_stopped_server_is_an_answer_and_not_a_hang(serve, start_mcp):
    server = serve()
    client = start_mcp(env={"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": "e2b_00"})
    assert "key" in client.ask("ping")["error"]["message"]
    server.process.terminate()
    server.process.wait(60)
    assert server.url in client.ask("ping")["error"]["message"]


def test_an_unknown_tool_group_is_a_usage_error():
    done = harness.cellblock("mcp", "--tools", "stat")
    assert (done.returncode, done.stdout) == (2, "") and "state" in done.stderr


def test_a_workspace_keeps_its_variables_for_the_next_start(start_mcp, tmp_path):
    tmp_path.chmod(0o711)
    flags = ["--state-dir", tmp_path / "state", "--workspace"]
    first = start_mcp(*flags, "notes")
    first.run("kept = 41")
    first.process.stdin.close()
    first.process.wait(60)
    second = start_mcp(*flags, "notes")
    assert "42" in second.run("kept + 1").text
    second.process.stdin.close()
    second.process.wait(60)
    with harness.start_server(state_dir=tmp_path / "state") as server:
        server.call("DELETE", "/v1/workspaces/notes")
    assert "NameError" in start_mcp(*flags, "notes").run("kept").text
