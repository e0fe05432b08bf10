"""A client that answers a run's tool calls."""

from harness import Reply


def tool(name, required=(), description="", **properties):
    schemas = {key: {"type": kind} if isinstance(kind, str) else kind for key, kind in properties.items()}
    schema = {"type": "object", "properties": schemas, "required": list(required)}
    return {"name": name, "description": description, "input_schema": schema}


DOUBLE = tool("double", ["n"], "Twice n.", n="integer")


def doubled(call):
    return {"result": 2 * call["arguments"]["n"]}


def converse(sandbox, code, answer=doubled, tools=(DOUBLE,), gather=1, **options):
    """Streams a run. Whenever `gather` calls wait, it answers them, last first. The reply gains `calls`."""
    calls, waiting = [], []
    with sandbox.stream(code=code, tools=list(tools), **{"timeout_s": 90} | options) as events:
        for event in events:
            if event.type == "done":
                return Reply(event, calls=calls)
            if event.type == "tool_call":
                calls.append(event)
                waiting.append(event)
            if len(waiting) >= gather:
                while waiting:
                    call = waiting.pop()
                    sandbox.post(f"tool_calls/{call.call_id}", **answer(call))
    raise AssertionError("the stream ended with no reply")


def first_call(sandbox, code, tools=(DOUBLE,), **options):
    """Starts a task, and returns its path and its first tool call."""
    path = (
        f"{sandbox.path}/tasks/{sandbox.post('run', code=code, tools=list(tools), background=True, **options).task_id}"
    )
    [call] = sandbox.server.call("GET", f"{path}?wait_s=90&wait_for=end").tool_calls
    return path, Reply(call)
