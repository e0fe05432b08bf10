"""The agent's functions, as tools that code in a sandbox can call."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from ._hints import Form, read_parameters


class Tool:
    """A function with a name, description or JSON Schema other than those that it gives by itself.

    With an `input_schema`, the function gets its arguments as plain JSON values.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        input_schema: dict[str, Any] | None = None,
    ) -> None:
        self.function = function
        self.name = name or str(getattr(function, "__name__", "<unnamed>"))
        if self.name.startswith("<"):
            raise TypeError(f"{function!r} has no name: give it as Tool(function, name=...)")
        self.description = description or inspect.getdoc(getattr(function, "func", function)) or ""
        try:
            self._form = read_parameters(function) if input_schema is None else Form(input_schema)
        except TypeError as error:
            raise TypeError(f"the tool {self.name}: {error}; give it as Tool(function, input_schema=...)") from None

    @property
    def input_schema(self) -> dict[str, Any]:
        return self._form.schema

    def to_dict(self) -> dict[str, Any]:
        """As a run declares it, which is also what a model needs to know of it."""
        return {"name": self.name, "description": self.description, "input_schema": self.input_schema}

    def invoke(self, arguments: dict[str, Any]) -> Any:
        return self.function(**self._form.convert(arguments))


Tools = Iterable[Tool | Callable[..., Any]]


def tools_by_name(tools: Tools) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for given in tools:
        tool = given if isinstance(given, Tool) else Tool(given)
        if tool.name in named:
            raise TypeError(f"two tools are named {tool.name}")
        named[tool.name] = tool
    return named
