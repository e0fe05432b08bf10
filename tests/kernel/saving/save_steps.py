"""The steps that these tests share."""

import harness

CRASH = "import os; os._exit(1)"


def describe(sandbox, context="python"):
    return sandbox.server.call("GET", f"{sandbox.path}/contexts/{context}")


def run_and_await_save(sandbox, code, **options):
    reply = sandbox.run(code, **options)
    assert reply.error is None, reply.error
    harness.wait_until(lambda: describe(sandbox, reply.context_id)["saved_count"] == reply.execution_count)
    return reply


def sleep(sandbox):
    assert sandbox.post("sleep")["state"] == "sleeping"


def lost_names(reply):
    return sorted(loss["name"] for loss in reply.restored["lost"])
