# scripts/update-sdk writes this file from ../_async/context.py.
# fmt: off
# ruff: noqa
from __future__ import annotations

from collections.abc import Callable
from typing import Any

from typing_extensions import Unpack

from .. import _arguments as args
from .. import api
from .._tools import Tools
from .client import Client
from .running import run_cell


class Context:
    """One kernel in a sandbox, with its own variables."""

    def __init__(self, client: Client, sandbox_id: str, context_id: str) -> None:
        self.id = context_id
        self.notices: list[str] = []
        """For a fork, what it could not have of its original."""
        self._client, self._sandbox_id = client, sandbox_id

    def run(
        self,
        code: str,
        *,
        tools: Tools = (),
        on_stdout: Callable[[str], Any] | None = None,
        on_stderr: Callable[[str], Any] | None = None,
        on_result: Callable[[api.Result], Any] | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[args.RunCode],
    ) -> api.Run:
        """As a sandbox's `run`, in this context."""
        arguments = {**options, "sandbox_id": self._sandbox_id, "context_id": self.id, "code": code}
        listeners = {"stdout": on_stdout, "stderr": on_stderr, "result": on_result}
        return run_cell(self._client, arguments, tools, listeners, idempotency_key)

    def info(self) -> api.Context:
        return self._client.get_context(self._sandbox_id, self.id)

    def variables(self) -> api.Variables:
        return self._client.list_variables(self._sandbox_id, self.id)

    def notebook(self) -> api.Notebook:
        return self._client.get_notebook(self._sandbox_id, self.id)

    def interrupt(self) -> bool:
        """Tells whether a cell was running."""
        reply = self._client.interrupt_context(self._sandbox_id, self.id)
        return reply.interrupted

    def restart(self) -> api.Context:
        """Empties it."""
        return self._client.restart_context(self._sandbox_id, self.id)

    def restore(self) -> api.RestoredContext:
        """Brings back the last save, after a crash."""
        return self._client.restore_context(self._sandbox_id, self.id)

    def fork(self, **options: Unpack[args.ForkContext]) -> Context:
        """A copy of the variables, in the same sandbox."""
        reply = self._client.fork_context(self._sandbox_id, self.id, **options)
        copy = Context(self._client, self._sandbox_id, reply.context_id)
        copy.notices = reply.notices
        return copy

    def checkpoint(self, **options: Unpack[args.Checkpoint]) -> api.NewCheckpoint:
        return self._client.checkpoint(self._sandbox_id, self.id, **options)

    def rollback(self, **options: Unpack[args.Rollback]) -> api.Rollback:
        """Goes back to a checkpoint: by default, the latest."""
        return self._client.rollback(self._sandbox_id, self.id, **options)

    def delete(self) -> None:
        self._client.delete_context(self._sandbox_id, self.id)
