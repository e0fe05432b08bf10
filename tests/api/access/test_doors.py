"""Keys, policy and audit hold on every door, because all of them go through the operation table."""

import contextlib
import json

import pytest
import websocket
from api.access.support import DEFAULT_RUN, new_key, records, rules, sha256

CODE = "print(f'door {6 * 7}')"


def through_rest(user):
    return user.request("POST", DEFAULT_RUN, {"code": CODE})[1].decode()


def through_mcp(user):
    def post(message, **headers):
        headers["Accept"] = "application/json, text/event-stream"
        with user.open("POST", "/mcp", {"jsonrpc": "2.0"} | message, headers) as response:
            return response.headers["Mcp-Session-Id"], response.read().decode()

    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    session, _ = post({"id": 1, "method": "initialize", "params": hello})
    call = {"id": 2, "method": "tools/call", "params": {"name": "run_code", "arguments": {"code": CODE}}}
    return post(call, **({"Mcp-Session-Id": session} if session else {}))[1]


def through_piston(user):
    job = {"language": "python", "version": "*", "files": [{"content": CODE}]}
    return user.request("POST", "/piston/api/v2/execute", job)[1].decode()


def through_e2b(user):
    made = user.with_key(None).call("POST", "/e2b/sandboxes", {"templateID": "base"}, {"X-API-Key": user.key})
    headers = {"E2b-Sandbox-Id": made.sandboxID, "X-Access-Token": made.envdAccessToken}
    return user.with_key(None).request("POST", "/e2b/execute", {"code": CODE}, headers)[1].decode()


def through_jupyter(user):
    # The kernel is kept, so that a later policy meets a frontend that has one already.
    user.kernel = kernel = getattr(user, "kernel", None) or user.call("POST", "/jupyter/api/kernels", {})
    url = f"{user.url.replace('http', 'ws')}/jupyter/api/kernels/{kernel.id}/channels?token={user.key}"
    header = {"msg_id": "1", "msg_type": "execute_request", "session": "test", "username": "", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "content": {"code": CODE}, "channel": "shell"}
    with contextlib.closing(websocket.create_connection(url, timeout=90, suppress_origin=True)) as channels:
        channels.send(json.dumps(request))
        said, awaited = "", {"execute_reply", "idle"}
        while awaited:
            message = json.loads(channels.recv())
            content = message["content"]
            if message["parent_header"].get("msg_id") == "1":
                said += content.get("text", "") + content.get("evalue", "")
                awaited -= {message["header"]["msg_type"], content.get("execution_state")}
        return said


def through_terminal(user):
    return user.request("POST", "/terminal/run_code", {"code": CODE}, {"X-User-Id": "ann"})[1].decode()


DOORS = {
    "rest": through_rest,
    "mcp": through_mcp,
    "piston": through_piston,
    "e2b": through_e2b,
    "jupyter": through_jupyter,
    "terminal": through_terminal,
}


@pytest.mark.parametrize("door", DOORS)
def test_a_run_is_audited_and_then_denied(server, door):
    user = new_key(server)
    assert "door 42" in DOORS[door](user)
    run = records(user, type="run")[-1]
    assert (run.door, run.outcome) == (door, "ok")
    assert door == "piston" or run.code_sha256 == sha256(CODE)

    denied = {"action": "deny", "reason": "closed for the day"}
    policy = rules(any_code=denied, attach_frontend={"action": "allow"})
    server.call("PATCH", f"/v1/keys/{user.about.key_id}", {"policy": policy})
    answer = DOORS[door](user)
    assert "closed for the day" in answer and "door 42" not in answer
    assert records(user, type="refusal", error="policy_denied")[-1].door == door
    server.call("DELETE", f"/v1/keys/{user.about.key_id}")


def test_an_unknown_key_is_refused_and_audited_on_every_door(serve):
    server = serve()
    stranger = server.with_key("e2b_" + "0" * 40)
    assert stranger.request("GET", "/v1/sandboxes")[0] == 401
    assert stranger.request("POST", "/mcp", {}, {"Accept": "application/json, text/event-stream"})[0] == 401
    assert stranger.request("GET", "/piston/api/v2/runtimes")[0] == 401
    assert stranger.request("GET", "/e2b/sandboxes", headers={"X-API-Key": stranger.key})[0] == 401
    assert stranger.request("GET", "/jupyter/api/kernels")[0] == 401
    assert stranger.request("GET", "/terminal/files/list")[0] == 401
    assert [record.door for record in records(server, status=401, key_id=None)] == list(DOORS)
    assert stranger.key not in server.log() + json.dumps(records(server))
