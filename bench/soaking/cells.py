"""Running a cell through each door that keeps variables."""

from __future__ import annotations

import contextlib
import json
import subprocess
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import websocket
from rig.broker import BINARY, clean_environment

from .subject import Answer, Subject
from .wire import HANG_S, STREAM, Refused, Wire, expect

Door = Callable[[Wire, Subject, str], Answer]
# How the doors whose replies have no `state_lost` say it.
LOSS = "variables and imports are gone"
SHOUT = {"name": "shout", "input_schema": {"type": "object", "properties": {"word": {"type": "string"}}}}


def request(subject: Subject, code: str, **options: Any) -> dict[str, Any]:
    return {"code": code, "context_id": subject.context, "timeout_s": 2 * HANG_S, **options}


def describe(error: Any) -> str:
    return f"{error['name']}: {error['value']}" if error else ""


def answer_in(subject: Subject, reply: Any) -> Answer:
    if "stdout" not in reply:
        raise Refused(reply)
    expect((reply["sandbox_id"], reply["context_id"]) == (subject.id, subject.context), subject, reply)
    text = reply["results"][0]["text"] if reply["results"] else None
    return Answer(reply["stdout"], text, describe(reply["error"]), reply["state_lost"], reply)


def rest(wire: Wire, subject: Subject, code: str) -> Answer:
    return answer_in(subject, wire.rest("POST", f"{subject.path}/run", request(subject, code)))


def stream(wire: Wire, subject: Subject, code: str, **options: Any) -> Answer:
    events = []
    for event in wire.events("streams", f"{subject.path}/run", request(subject, code, **options), STREAM):
        events.append(event)
        if event["type"] == "tool_call":
            answer_tool(wire, subject, event)
    answer = answer_in(subject, events[-1] if events else {})
    expect("".join(event["text"] for event in events if event["type"] == "stdout") == answer.stdout, events)
    return answer


def answer_tool(wire: Wire, subject: Subject, call: Any) -> None:
    second = Wire(wire.stage)
    # A kill may have ended the cell meanwhile. Otherwise it hangs, which is a fault.
    with contextlib.closing(second.connection), contextlib.suppress(Refused):
        result = {"result": call["arguments"]["word"].upper()}
        second.call("tools' results", "POST", f"{subject.path}/tool_calls/{call['call_id']}", result)


def task(wire: Wire, subject: Subject, code: str) -> Answer:
    started = wire.rest("POST", f"{subject.path}/run", request(subject, code, background=True))
    read = wire.rest("GET", f"{subject.path}/tasks/{started['task_id']}?wait_s=280&wait_for=end")
    answer = answer_in(subject, read["result"] or {"error": read.get("error")})
    expect(read["stdout"] == answer.stdout, read)
    return answer


def mcp_request(subject: Subject, code: str) -> dict[str, Any]:
    params = {"name": "run_code", "arguments": request(subject, code)}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


def answer_in_mcp(subject: Subject, response: Any) -> Answer:
    result = response.get("result", {})
    answer = answer_in(subject, result.get("structuredContent", response))
    expect(answer.stdout.strip() in result["content"][0]["text"] and result["isError"] == bool(answer.error), result)
    return answer


def mcp(wire: Wire, subject: Subject, code: str) -> Answer:
    path = f"/mcp?structured=1&sandbox={subject.id}"
    return answer_in_mcp(subject, wire.call("MCP", "POST", path, mcp_request(subject, code)))


def mcp_stdio(wire: Wire, subject: Subject, code: str) -> Answer:
    command = [BINARY, "mcp", "--structured", "--sandbox", subject.id]
    server = clean_environment(CELLBLOCK_URL=f"http://127.0.0.1:{wire.port}", CELLBLOCK_API_KEY=wire.key)
    wire.stage.count("Calls", "MCP on stdio")
    with subprocess.Popen(command, env=server, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as bridge:
        assert bridge.stdin and bridge.stdout
        print(json.dumps(mcp_request(subject, code)), file=bridge.stdin, flush=True)
        return answer_in_mcp(subject, json.loads(bridge.stdout.readline() or "{}"))


def e2b_headers(subject: Subject) -> dict[str, str]:
    return {"E2b-Sandbox-Id": subject.id, "X-Access-Token": subject.token}


def e2b(wire: Wire, subject: Subject, code: str) -> Answer:
    body = {"code": code, "context_id": subject.context}
    events = list(wire.events("E2B", "/e2b/execute", body, e2b_headers(subject)))
    last = {event["type"]: event for event in events}
    error = describe(last.get("error"))
    if "end_of_execution" not in last or error.startswith("ExecutionAborted"):
        raise Refused(events)
    out, err = ("".join(event["text"] for event in events if event["type"] == name) for name in ("stdout", "stderr"))
    text = repr(last["result"]["text"]) if "result" in last else None
    return Answer(out, text, error, LOSS in err or error.startswith("KernelDied"), events)


def open_webui(wire: Wire, subject: Subject, code: str) -> Answer:
    body = {"code": code, "timeout_s": 2 * HANG_S}
    reply = wire.call("Open WebUI", "POST", "/terminal/run_code", body, {"X-User-Id": subject.user})
    error = (reply["error"] or "").partition("\n")[0]
    says_lost = any(LOSS in notice for notice in reply["notices"]) or error.startswith("KernelDied")
    return Answer(reply["stdout"], reply["result"], error, says_lost, reply)


class Frontend:
    def __init__(self, socket: websocket.WebSocket) -> None:
        self.socket, self.saw_restart = socket, False

    def receive(self) -> Any:
        text = self.socket.recv()
        if not text:
            raise Refused("the gateway closed the socket")
        message = json.loads(text)
        self.saw_restart |= message["content"].get("execution_state") == "restarting"
        return message

    def run(self, wire: Wire, _subject: Subject, code: str) -> Answer:
        header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "session": "soak"}
        wire.stage.count("Calls", "Jupyter")
        content = {"code": code, "stop_on_error": False}
        self.socket.send(json.dumps({"channel": "shell", "header": header, "metadata": {}, "content": content}))
        stdout, last = "", dict[str, Any]()
        while "execute_reply" not in last or last.get("status") != {"execution_state": "idle"}:
            message = self.receive()
            if message["parent_header"].get("msg_id") == header["msg_id"]:
                last[message["header"]["msg_type"]] = message["content"]
                stdout += message["content"]["text"] if message["content"].get("name") == "stdout" else ""
        reply = last["execute_reply"]
        if reply.get("ename") == "Refused":
            raise Refused(reply)
        error = "" if reply["status"] == "ok" else f"{reply.get('ename')}: {reply.get('evalue')}"
        text = last["execute_result"]["data"]["text/plain"] if "execute_result" in last else None
        says_lost, self.saw_restart = self.saw_restart, False
        return Answer(stdout, text, error, says_lost, last, is_frontend=True)


@contextlib.contextmanager
def jupyter(wire: Wire, subject: Subject, path: str) -> Iterator[Door]:
    document = {"path": path, "type": "notebook", "kernel": {"name": f"{subject.id}.{subject.context}"}}
    session = wire.call("Jupyter", "POST", "/api/sessions", document)
    url = f"ws://127.0.0.1:{wire.port}/api/kernels/{session['kernel']['id']}/channels?token={wire.key}&session_id=soak"
    socket = websocket.create_connection(
        url, timeout=HANG_S, suppress_origin=True, skip_utf8_validation=True, http_no_proxy=["*"]
    )
    try:
        yield Frontend(socket).run
    finally:
        socket.shutdown()
        wire.call("Jupyter", "DELETE", f"/api/sessions/{session['id']}")
