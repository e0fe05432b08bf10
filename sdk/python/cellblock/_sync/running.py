# scripts/update-sdk writes this file from ../_async/running.py.
# fmt: off
# ruff: noqa
"""A run or a command, with its events passed to listeners and tools."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, cast

from .. import api
from .._tools import Tools
from .client import Client
from .toolbox import Toolbox

Listeners = Mapping[str, Callable[[Any], Any] | None]


def _notify(listeners: Listeners, event: dict[str, Any]) -> Any:
    listener = listeners.get(event["type"])
    return listener(api.Result(event["result"]) if event["type"] == "result" else event["text"]) if listener else None


def run_cell(
    client: Client, arguments: dict[str, Any], tools: Tools, listeners: Listeners, key: str | None
) -> api.Run:
    toolbox = Toolbox(client, arguments["sandbox_id"], tools)

    def on_event(event: dict[str, Any]) -> Any:
        toolbox.check()
        if event["type"] == "tool_call":
            toolbox.take(event)
        return _notify(listeners, event)

    streams = toolbox.declarations or any(listeners.values())
    arguments = arguments | {"tools": toolbox.declarations}
    try:
        reply = client.call("run_code", arguments, on_event=on_event if streams else None, idempotency_key=key)
    finally:
        toolbox.stop()
    return cast(api.Run, reply)


def run_command(
    client: Client, arguments: dict[str, Any], listeners: Listeners, key: str | None
) -> api.Command:
    on_event = (lambda event: _notify(listeners, event)) if any(listeners.values()) else None
    return cast(api.Command, client.call("exec_command", arguments, on_event=on_event, idempotency_key=key))
