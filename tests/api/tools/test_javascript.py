import pytest
from api.tools.agent import converse, first_call, tool

import harness

pytestmark = pytest.mark.conda("kernels")
CAUGHT = "try {{ await tools.{} }} catch (error) {{ console.log(error instanceof ToolError, error.message) }}"


@pytest.fixture(scope="module")
def deno():
    config = {"languages": {"toolchains": [str(harness.conda_env("kernels"))]}}
    with harness.start_server(config=config) as server, server.sandbox() as sandbox:
        yield sandbox


@pytest.mark.parametrize("language", ["javascript", "typescript"])
def test_tools_are_promises(deno, language):
    code = "console.log(await Promise.all([0, 1, 2].map((n) => tools.double({ n }))))"
    assert converse(deno, code, gather=3, language=language).stdout == "[ 0, 2, 4 ]\n"


def test_names_errors_and_large_results(deno):
    code = "console.log((await tools.get_text()).length, (await tools.search('text'))[0].name)"
    reply = converse(deno, code, lambda _: {"result": "語" * 300_000}, [tool("get-text")], language="js")
    assert (reply.stdout, reply.calls[0].name) == ("300000 get_text\n", "get-text")
    failed = converse(deno, CAUGHT.format("double({ n: 1 })"), lambda _: {"error": "no"}, language="js")
    assert failed.stdout == "true double: no\n"
    assert "no tools" in deno.run(CAUGHT.format("double({ n: 1 })"), language="js").stdout


@pytest.mark.parametrize(
    "call, said",
    [
        ("double({ n: 1.5 })", "arguments.n: must be of type integer"),
        ("double({})", 'lacks "n"'),
        ("double(1)", "one object"),
        ("double({ n: 1, more: new Map() })", "Map is not JSON"),
        ("double({ n: 1, more: [NaN] })", "NaN is not JSON"),
        ("triple({})", "no such tool: this run has double"),
    ],
)
def test_a_wrong_call_is_rejected_and_never_reaches_the_client(deno, call, said):
    reply = converse(deno, CAUGHT.format(call), language="js")
    assert reply.stdout.startswith("true ") and said in reply.stdout and not reply.calls


def test_an_interrupt_ends_the_wait(deno):
    task, _ = first_call(deno, "var kept = 7; await tools.double({ n: 1 })", language="js")
    assert deno.server.call("DELETE", task).result["error"]
    assert deno.run("kept", language="js").text == "7"
