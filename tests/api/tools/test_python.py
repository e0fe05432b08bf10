import subprocess
import sys

import pytest
from api.tools.agent import DOUBLE, converse, tool

from harness import ROOT, clean_environment


def echoed(call):
    return {"result": call.arguments}


def test_the_cell_waits_for_each_answer_and_runs_once(sandbox):
    reply = converse(sandbox, "print('once'); print([tools.double(n=i) for i in range(3)], tools.double(21))")
    assert reply.stdout == "once\n[0, 2, 4] 42\n"
    assert [(call.name, call.arguments["n"]) for call in reply.calls] == [("double", n) for n in (0, 1, 2, 21)]


@pytest.mark.parametrize(
    "code",
    [
        "import asyncio; print(await asyncio.gather(*(tools.double.aio(n=i) for i in range(4))))",
        "from concurrent.futures import ThreadPoolExecutor as P\n"
        "with P(4) as p: print(list(p.map(tools.double, range(4))))",
        "import multiprocessing as m\ndef f(n): return tools.double(n)\n"
        "with m.Pool(4) as p: print(p.map(f, range(4), 1))",
    ],
    ids=["awaited", "threads", "processes"],
)
def test_calls_in_flight_together_each_get_their_own_answer(sandbox, code):
    assert converse(sandbox, code, gather=4).stdout == "[0, 2, 4, 6]\n"


def test_calls_past_the_limit_in_flight_wait_their_turn(sandbox):
    code = "import asyncio; sum(await asyncio.gather(*(tools.double.aio(n=i) for i in range(1100))))"
    assert converse(sandbox, code, gather=550).text == str(1099 * 1100)


def test_help_shows_the_signature_and_the_descriptions(sandbox):
    orders = tool(
        "get-orders",
        ["region"],
        "Orders of a region.",
        limit={"type": ["integer", "null"], "default": 10},
        region={"type": "string", "description": "A code.", "enum": ["EU", "US"]},
        **{"from": "string"},
    )
    shown = converse(sandbox, "help(tools.get_orders)", tools=[orders]).stdout
    assert "get_orders(region: str, limit: int | None = 10, from_: str = ...)" in shown
    assert "Orders of a region." in shown and "region: A code. {'enum': ['EU', 'US']}" in shown
    reply = converse(sandbox, "tools.get_orders('EU', from_='May')", echoed, [orders])
    assert (reply.calls[0].name, reply.text) == ("get-orders", "{'region': 'EU', 'from': 'May'}")
    found = converse(sandbox, "tools.search('regional orders')", tools=[DOUBLE, orders]).text
    assert found.startswith("tools.get_orders(region: str") and "double" not in found


def test_names_that_python_would_confuse_are_never_guessed(sandbox):
    tools = [tool("a-b"), tool("a.b"), tool("search"), tool("價格")]
    assert "could be any of" in converse(sandbox, "tools.a_b()", tools=tools).error["value"]
    reply = converse(sandbox, "tools['a.b'](); tools.search(); tools.價格()", echoed, tools)
    assert [call.name for call in reply.calls] == ["a.b", "search", "價格"]


def test_any_json_crosses_unchanged(sandbox):
    value = "{'text': 'a\\x00\\n語😀', 'list': [0.1, 1.0, -2**63, None, False, {}]}"
    code = f"import numpy as np\nprint(repr(tools.echo(**{value})) == repr({value}), tools.echo(n=np.arange(2)))"
    assert converse(sandbox, code, echoed, [{"name": "echo"}]).stdout == "True {'n': [0, 1]}\n"
    for result in (None, False, ""):
        reply = converse(sandbox, "print(repr(tools.double(1)))", lambda _, result=result: {"result": result})
        assert reply.stdout == f"{result!r}\n"


@pytest.mark.parametrize(
    "call, said",
    [
        ("double(n='two')", "double: arguments.n: must be of type integer, not str"),
        ("double(n=True)", "must be of type integer"),
        ("double()", 'lacks "n"'),
        ("double(1, 2)", "at most 1 positional"),
        ("double(1, n=2)", "given twice"),
        ("double(n=float('nan'))", "JSON has no nan"),
        ("double(n=1, more={1: 2})", "keys are strings"),
        ("double(n=1, more={2})", "a set is not JSON"),
        ("double(n=2**70)", "too big integer"),
        ("double(n=1, more='x' * 9_000_000)", "the limit is 8,388,608"),
        ("triple(n=1)", "there is no tool triple: this run has double"),
    ],
)
def test_a_wrong_call_raises_and_never_reaches_the_client(shared, call, said):
    reply = converse(shared, f"try: tools.{call}\nexcept ToolError as error: print(error)")
    assert said in reply.stdout and not reply.calls


def test_an_error_is_an_exception_that_code_can_catch(sandbox):
    code = (
        "from cellblock_kernel import ToolError, tools\ntry: tools.double(1)\nexcept ToolError as error: print(error)"
    )
    assert converse(sandbox, code, lambda _: {"error": "no such order"}).stdout == "double: no such order\n"
    reply = converse(sandbox, "tools.double(1)", lambda _: {"error": ""})
    assert reply.error_name == "ToolError" and "cellblock_kernel/" not in str(reply.error["traceback"])


def test_a_tool_of_an_earlier_run_is_gone(sandbox):
    converse(sandbox, "kept = tools.double; kept(1)")
    for code in ("kept(1)", "tools.double(1)"):
        assert "no tools" in sandbox.run(code).error["value"]
    assert "no such tool" in converse(sandbox, "kept(1)", tools=[tool("other")]).error["value"]
    assert converse(sandbox, "kept(2)").text == "4"


def test_a_variable_may_take_the_name(sandbox):
    sandbox.run("tools = ['hammer']")
    code = "import cellblock_kernel; tools, cellblock_kernel.tools.double(2)"
    assert converse(sandbox, code).text == "(['hammer'], 4)"


def test_tools_leave_nothing_that_hinders_a_fork(sandbox):
    converse(sandbox, "x = tools.double(1)")
    reply = converse(sandbox, "x = tools.double(5); 1 / 0", rollback_on_error=True)
    assert reply.notice_codes == ["rolled_back"] and sandbox.run("x").text == "2"


def test_the_example_sums_over_200_results(server):
    env = clean_environment(CELLBLOCK_URL=server.url, CELLBLOCK_API_KEY=server.key, no_proxy="*")
    said = subprocess.check_output([sys.executable, ROOT / "examples/tools_in_a_cell.py"], env=env, text=True)
    assert said.startswith("The sum: 500000\n") and said.endswith("reads 7 bytes.\n")
