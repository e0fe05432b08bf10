"""However a tool call ends, the run ends cleanly and the variables are kept."""

import pytest
from api.access.support import new_key, records, rules
from api.tools.agent import DOUBLE, converse, doubled, first_call, tool

from harness import wait_until

CAUGHT = "try: print(tools.double(n=1))\nexcept ToolError as error: print(error)"


def answering(sandbox, call):
    return f"{sandbox.path}/tool_calls/{call.call_id}"


def test_a_task_lists_its_calls_and_takes_one_answer_to_each(server, sandbox):
    task, call = first_call(sandbox, "tools.double(n=4)")
    assert (call.name, call.arguments) == ("double", {"n": 4})
    assert server.refusal("POST", answering(sandbox, call), {"result": 1, "error": "both"}).status == 400
    assert server.request("POST", answering(sandbox, call), {"result": 8}) == (204, b"")
    assert server.refusal("POST", answering(sandbox, call), {"result": 9}).code == "tool_call_not_found"
    assert sandbox.finish(task).text == "8" and server.call("GET", task).tool_calls == []


@pytest.mark.parametrize(
    "options, said",
    [
        ({"tools": [DOUBLE]}, "stream the run"),
        ({"tools": [DOUBLE, DOUBLE], "background": True}, 'two are named "double"'),
        ({"tools": [{"name": "a", "input_schema": "object"}], "background": True}, "input_schema"),
    ],
)
def test_tools_that_cannot_work_are_refused(server, shared, options, said):
    refusal = server.refusal("POST", f"{shared.path}/run", {"code": "1"} | options)
    assert refusal.status == 400 and said in refusal.message


def test_waiting_does_not_count_against_the_timeout_but_running_does(server, sandbox):
    sandbox.run("kept = 1")
    code = f"{CAUGHT}\nwhile True: pass"
    reply = converse(sandbox, code, gather=2, timeout_s=2, tool_timeout_s=2.5)
    assert "no answer came within the tool_timeout_s of 2.5" in reply.stdout
    assert reply.timed_out and reply.duration_ms >= 4500 and sandbox.run("kept").text == "1"
    assert server.refusal("POST", answering(sandbox, reply.calls[0]), {"result": 2}).status == 404


def test_a_call_that_the_code_gives_up_is_withdrawn_and_the_clock_runs_again(sandbox):
    sandbox.run("import asyncio, contextlib")
    code = (
        "with contextlib.suppress(asyncio.TimeoutError): await asyncio.wait_for(tools.double.aio(1), 0.2)\n"
        "await asyncio.sleep(600)"
    )
    assert converse(sandbox, code, gather=2, timeout_s=1).timed_out


@pytest.mark.parametrize("code", ["tools.double(1)", "await tools.double.aio(1)"])
@pytest.mark.parametrize("how", ["interrupt", "kill"])
def test_an_interrupt_ends_the_wait(server, sandbox, code, how):
    task, call = first_call(sandbox, f"kept = 1; {code}")
    if how == "kill":
        server.call("DELETE", task)
    else:
        sandbox.post("contexts/python/interrupt")
    assert sandbox.run("kept").text == "1"
    assert wait_until(lambda: server.call("GET", task).result)["error"]["name"] == "KeyboardInterrupt"
    assert server.refusal("POST", answering(sandbox, call), {"result": 2}).status == 404


def test_a_client_that_leaves_ends_the_wait(sandbox):
    with sandbox.stream(code="kept = 1; tools.double(1); kept = 2", tools=[DOUBLE]) as events:
        assert next(events).type == "tool_call"
    assert sandbox.run("kept").text == "1"


def test_deleting_the_sandbox_ends_the_wait(server):
    sandbox = server.create()
    with sandbox.stream(code="tools.double(1)", tools=[DOUBLE]) as events:
        assert next(events).type == "tool_call"
        server.call("DELETE", sandbox.path)
        assert "deleted" in list(events)[-1].error["value"]


def test_a_result_past_the_limit_is_refused_and_another_can_follow(server, sandbox):
    task, call = first_call(sandbox, "rows = tools.double(1); len(rows), rows[-1]")
    too_large = server.refusal("POST", answering(sandbox, call), {"result": "x" * (32 << 20)})
    assert too_large.status == 413 and "33554432" in too_large.message
    sandbox.post(f"tool_calls/{call.call_id}", result=[f"{n:040}" for n in range(250_000)])
    assert sandbox.finish(task).text == f"(250000, '{249_999:040}')"


def test_nobody_else_sees_or_answers_a_call(server, sandbox, shared):
    task, call = first_call(
        sandbox, "import os; open('port', 'w').write(os.environ['CELLBLOCK_TOOLS_PORT']); tools.double(1)"
    )
    assert server.refusal("POST", answering(shared, call), {"result": 0}).code == "tool_call_not_found"
    assert new_key(server).refusal("POST", answering(sandbox, call), {"result": 0}).code == "sandbox_not_found"
    neighbour = shared.run("tools.double(1)", env={"CELLBLOCK_TOOLS_PORT": sandbox.get("port")[1].decode()})
    assert neighbour.error_name == "ToolError"
    sandbox.post(f"tool_calls/{call.call_id}", **doubled(call))
    assert sandbox.finish(task).text == "2"


@pytest.mark.parametrize("sent", ["b'nonsense\\n'", 'b\'{"id":1,"op":"what"}\\n\'', "b'x' * 9_000_000"])
def test_a_line_that_breaks_the_rules_is_closed_and_others_work_on(shared, sent):
    code = f"""
import contextlib, os, socket
with socket.create_connection(('127.0.0.1', os.environ['CELLBLOCK_TOOLS_PORT'])) as line:
    with contextlib.suppress(ConnectionError):
        line.sendall({sent})
        assert line.recv(1) == b''
tools.double(2)"""
    assert converse(shared, code).text == "4"


def test_each_call_passes_the_policy_by_its_name_and_is_recorded(server):
    by_name = {
        "call_tool": {"rate": {"max": 2, "per_s": 3600}},
        "call_tool:drop": {"action": "deny", "reason": "never"},
        "call_tool:mail": {"action": "approve"},
    }
    user = new_key(server, policy=rules(**by_name))
    with user.sandbox() as sandbox:
        denied = converse(sandbox, "tools.drop()", tools=[tool("drop")])
        assert "denies call_tool: never" in denied.error["value"] and not denied.calls
        limited = converse(sandbox, "for n in range(3): print(tools.double(n))")
        assert limited.stdout == "0\n2\n" and "rate limit" in limited.error["value"]

        task = sandbox.post("run", code="tools.mail(to='a')", tools=[tool("mail")], background=True).task_id
        [approval] = wait_until(lambda: server.call("GET", "/v1/approvals").approvals)
        assert (approval["args"]["tool"], approval["args"]["arguments"]) == ("mail", {"to": "a"})
        assert user.call("GET", f"{sandbox.path}/tasks/{task}").tool_calls == []
        server.call("POST", f"/v1/approvals/{approval['approval_id']}/approve")
        assert user.call("GET", f"{sandbox.path}/tasks/{task}?wait_s=60").tool_calls[0]["name"] == "mail"

        logged = records(user, operation="call_tool", sandbox_id=sandbox.id)
    assert [(record.type, record.tool) for record in logged] == [
        ("refusal", "drop"),
        ("action", "double"),
        ("action", "double"),
        ("refusal", "double"),
        ("action", "mail"),
    ]
    assert logged[1].details == {"run_id": limited.run_id, "call_id": limited.calls[0].call_id}
