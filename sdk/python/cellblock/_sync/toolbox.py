# scripts/update-sdk writes this file from ../_async/toolbox.py.
# fmt: off
# ruff: noqa
from __future__ import annotations

import inspect
from typing import Any

from .._errors import NotFoundError, UnreachableError
from .._tools import Tools, tools_by_name
from . import concurrency
from .client import Client

MAX_ERROR_BYTES = 100_000


class Toolbox:
    """The tools of one run, and the answering of its calls."""

    def __init__(self, client: Client, sandbox_id: str, tools: Tools) -> None:
        self._client, self._sandbox_id = client, sandbox_id
        self._tools = tools_by_name(tools)
        self.declarations = [tool.to_dict() for tool in self._tools.values()] or None
        self._seen: set[str] = set()
        self._workers = concurrency.Workers()
        self._failure: Exception | None = None

    def take(self, call: dict[str, Any]) -> None:
        """Starts the tool, unless this call has been seen before."""
        if call["call_id"] not in self._seen:
            self._seen.add(call["call_id"])
            self._workers.start(lambda: self._serve(call))

    def check(self) -> None:
        """Raises if an answer could not be delivered, since the cell would wait for it in vain."""
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        self._workers.stop()

    def _serve(self, call: dict[str, Any]) -> None:
        try:
            tool = self._tools[call["name"]]
            is_coroutine = inspect.iscoroutinefunction(tool.function)
            answer = {"result": concurrency.call_tool(lambda: tool.invoke(call["arguments"]), is_coroutine)}
        except (Exception, SystemExit) as error:
            answer = _error_answer(f"{type(error).__name__}: {error}")
        with self._workers.answering:
            self._deliver(call, answer)

    def _deliver(self, call: dict[str, Any], answer: dict[str, Any]) -> None:
        try:
            self._client.answer_tool_call(self._sandbox_id, call["call_id"], **answer)
        except (NotFoundError, UnreachableError):
            pass  # The call was withdrawn, or the broker is gone. The run's own reply will say which.
        except Exception as error:
            if "error" in answer:
                self._failure = error
            else:
                self._deliver(call, _error_answer(f"the result of {call['name']} could not be sent: {error}"))


def _error_answer(text: str) -> dict[str, Any]:
    return {"error": text.encode(errors="replace")[:MAX_ERROR_BYTES].decode(errors="ignore")}
