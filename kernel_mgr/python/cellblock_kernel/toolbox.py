"""`tools`: the running call's tools as functions. They go by name, so one that is kept works in any run that has it."""

from __future__ import annotations

import asyncio
import builtins
import re
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from . import tool_line
from .tool_arguments import Parameters, python_name
from .tool_line import ToolError

_NO_TOOLS = "this run has no tools: they are declared with each run"


class _Catalogue:
    """What one run offers. The tools of a server are fetched on first use."""

    def __init__(self, line: tool_line.Line) -> None:
        listed = _wait(line.ask("list"))
        self.servers: list[str] = listed.get("servers", [])
        self._tools = {"": self._by_name(listed["tools"])}

    def tools(self, server: str) -> dict[str, dict[str, Any]]:
        if server not in self._tools:
            listed = _wait(_line().ask("list", server=server))["tools"] if server in self.servers else []
            self._tools[server] = self._by_name(listed)
        return self._tools[server]

    @staticmethod
    def _by_name(tools: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
        return {tool["name"]: {**tool, "parameters": Parameters(tool["input_schema"])} for tool in tools}


_catalogues: weakref.WeakKeyDictionary[tool_line.Line, _Catalogue] = weakref.WeakKeyDictionary()


def _line() -> tool_line.Line:
    if (line := tool_line.current()) is None:
        raise ToolError(_NO_TOOLS)
    return line


def _catalogue() -> _Catalogue:
    if (line := _line()) not in _catalogues:
        _catalogues[line] = _Catalogue(line)
    return _catalogues[line]


def _wait(future: Future[Any]) -> Any:
    try:
        return future.result()
    finally:
        future.cancel()


def _send(server: str, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future[Any]:
    if (tool := _catalogue().tools(server).get(name)) is None:
        raise ToolError("this run has no such tool")
    arguments = tool["parameters"].bind(args, kwargs)
    return _line().ask("call", name=name, arguments=arguments, **({"server": server} if server else {}))


def _function(server: str, name: str) -> Callable[..., Any]:
    tool = _catalogue().tools(server)[name]
    label = ".".join(map(python_name, filter(None, [server, name])))

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return _wait(_send(server, name, args, kwargs))
        except ToolError as error:
            raise ToolError(f"{label}: {error}") from None

    async def aio(*args: Any, **kwargs: Any) -> Any:
        try:
            return await asyncio.wrap_future(_send(server, name, args, kwargs))
        except ToolError as error:
            raise ToolError(f"{label}: {error}") from None

    for function, suffix in ((call, ""), (aio, ".aio")):
        function.__name__, function.__qualname__ = python_name(name), f"tools.{label}{suffix}"
        function.__doc__ = "\n\n".join(filter(None, [tool.get("description"), tool["parameters"].describe()]))
        vars(function)["__signature__"] = tool["parameters"].signature()
    vars(call)["aio"] = aio
    return call


class UnknownTool(ToolError, AttributeError):
    """An AttributeError too, so that `hasattr` works."""


class Found(list):  # type: ignore[type-arg]
    """Tools, which show as their signatures and first lines."""

    def __repr__(self) -> str:
        lines = (f"{f.__qualname__}{f.__signature__}\n    {_first_line(f.__doc__)}" for f in self)
        return "\n".join(lines) or "No tool matches."

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(repr(self))


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:200]


def _search(servers: list[str], query: str, limit: int = 10) -> Found:
    """The tools whose names and descriptions have most of the query's words. help() on one tells the rest."""
    words, scored = re.findall(r"[^\W_]+", query.casefold()), []
    for server in servers:
        for name, tool in _catalogue().tools(server).items():
            title, text = f"{server} {name}".casefold(), (tool.get("description") or "").casefold()
            if (score := sum(3 * (word in title) + (word in text) for word in words)) or not words:
                scored.append((-score, server, name))
    return Found(_function(server, name) for _, server, name in sorted(scored)[:limit])


class Tools:
    """The tools of the running call: `tools.NAME(...)` blocks, `await tools.NAME.aio(...)` does not, and both raise
    ToolError. `tools.search("words")` finds tools, and `tools["exact-name"]` takes a name as it was declared."""

    def __init__(self, server: str = "") -> None:
        self._server = server

    def _servers(self) -> list[str]:
        return [] if self._server else _catalogue().servers

    def _names(self) -> list[str]:
        return [*_catalogue().tools(self._server), *self._servers()] if tool_line.current() else []

    def __getitem__(self, name: str) -> Any:
        if name not in (names := self._names()):
            known = ", ".join(map(python_name, names[:30])) + ", ..." * (len(names) > 30)
            raise UnknownTool(f"there is no tool {name}: " + (f"this run has {known}" if names else _NO_TOOLS))
        return _function(self._server, name) if name in _catalogue().tools(self._server) else Tools(name)

    def __getattr__(self, alias: str) -> Any:
        if alias.startswith("__") or alias == "_server":
            raise AttributeError(alias)
        names = self._names()
        matches = [alias] if alias in names else [name for name in names if python_name(name) == alias]
        if len(matches) > 1:
            raise UnknownTool(f"{alias} could be any of {matches}: write tools[{matches[0]!r}]")
        if not matches and alias == "search":
            return self._search
        return self[matches[0] if matches else alias]

    def _search(self, query: str = "", limit: int = 10) -> Found:
        return _search([self._server, *self._servers()], query, limit)

    def __contains__(self, name: str) -> bool:
        return name in self._names()

    def __iter__(self) -> Any:
        return iter(self._names())

    def __dir__(self) -> list[str]:
        return sorted({"search", *map(python_name, self._names())})

    def __repr__(self) -> str:
        return f"<tools: {', '.join(map(python_name, self._names())) or 'none in this run'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Tools, (self._server,)


tools = Tools()


def install() -> None:
    """As built-ins, so that a variable of the same name simply hides them."""
    vars(builtins).update(tools=tools, ToolError=ToolError)
