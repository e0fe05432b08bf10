"""Plain functions as tools."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import threading
from decimal import Decimal
from typing import Annotated, Literal, NotRequired, Optional, TypedDict

import pytest

from cellblock import Tool


class Colour(enum.Enum):
    RED = "red"


class Filter(TypedDict):
    since: datetime.date
    limit: NotRequired[int]


@dataclasses.dataclass
class Point:
    x: float
    tags: set[str] = dataclasses.field(default_factory=set)


@dataclasses.dataclass
class Tree:
    children: list[Tree]


def taking(hint, seen):
    def take(value):
        seen.append(value)
        return value

    take.__annotations__ = {"value": hint}
    return take


@pytest.mark.parametrize(
    "hint, given, received, wrong",
    [
        (int, 2.0, 2, "2"),
        (float | int, 2**60 + 1, 2**60 + 1, None),
        (Optional[Colour], "red", Colour.RED, "blue"),  # noqa: UP045
        (Literal[1, "a"] | list[Colour], ["red"], [Colour.RED], 2),
        (tuple[int, Decimal], [1, "0.1"], (1, Decimal("0.1")), [1]),
        (dict[str, Point], {"a": {"x": 1, "tags": ["t"]}}, {"a": Point(1.0, {"t"})}, {"a": {"y": 1}}),
        (Filter, {"since": "2024-02-29"}, {"since": datetime.date(2024, 2, 29)}, {"limit": 1}),
        (datetime.datetime, "2024-01-01T00:00:00", datetime.datetime(2024, 1, 1), "soon"),
    ],
)
def test_a_hint_checks_and_converts_in_both_directions(box, hint, given, received, wrong):
    seen = []
    tools = [taking(hint, seen)]
    assert box.run(f"tools.take(value={given!r}) == {given!r}", tools=tools).text == "True"
    assert box.run(f"tools.take(value={wrong!r})", tools=tools).error.name == "ToolError"
    assert repr(seen) == repr([received])


def test_a_function_describes_itself_to_the_cell(box):
    def find(text: Annotated[str, "What to look for."], limit: int = 5) -> OnlyForTypeCheckers:  # noqa: F821
        """Finds things."""
        return [text] * limit

    run = box.run(
        "help(tools.find); tools.one(text='a')", tools=[find, Tool(functools.partial(find, limit=1), name="one")]
    )
    assert "Finds things." in run.stdout and "What to look for." in run.stdout and run.text == "['a']"


@pytest.mark.parametrize(
    "tools, cause",
    [
        ([lambda: 1], "has no name"),
        ([taking(bytes, [])], "the tool take: value: JSON has no bytes"),
        ([taking(dict[int, str], [])], "value: JSON has no dict"),
        ([taking(Tree, [])], "Tree contains itself"),
        ([divmod], "cannot be given by name"),
        ([taking(int, []), taking(str, [])], "two tools are named take"),
    ],
)
def test_what_cannot_be_a_tool_is_refused_before_the_run(box, tools, cause):
    with pytest.raises(TypeError, match=cause):
        box.run("1", tools=tools)


@pytest.mark.parametrize(
    "function, cause",
    [
        (lambda: {}["no such order"], "KeyError: 'no such order'"),
        (lambda: exit("\ud800" + "x" * 2_000_000), "SystemExit"),
        (object, "JSON has no object"),
        (lambda: float("nan"), "could not be sent"),
        (lambda: 2**70, "could not be sent"),
        (lambda: "x" * (33 << 20), "could not be sent"),
    ],
)
def test_a_tools_failure_is_an_error_that_the_cell_can_catch(box, function, cause):
    code = "try: tools.fail()\nexcept ToolError as error: print(str(error)[:300])"
    assert cause in box.run(code, tools=[Tool(function, name="fail", input_schema={"type": "object"})]).stdout


def test_calls_overlap_and_a_tool_may_use_the_sandbox(box):
    everyone = threading.Barrier(20)

    async def meet(n: int):
        everyone.wait(60)
        return box.files.write(f"met/{n}", "x" * n).size

    code = "import asyncio; sum(await asyncio.gather(*(tools.meet.aio(n=n) for n in range(20))))"
    assert box.run(code, tools=[meet]).text == "190"
