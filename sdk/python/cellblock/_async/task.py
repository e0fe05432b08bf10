from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from .. import api
from .._wire import error_for
from . import concurrency
from .client import AsyncClient
from .toolbox import AsyncToolbox

POLL_S = 30
# While a tool is at work the broker answers a poll at once, so the polls need a pause between them.
TOOL_POLL_S = 0.02

Outcome = TypeVar("Outcome")


class AsyncTask(Generic[Outcome]):
    """A run or a command in the background."""

    def __init__(self, client: AsyncClient, sandbox_id: str, task_id: str, toolbox: AsyncToolbox) -> None:
        self.id = task_id
        self._client, self._sandbox_id, self._toolbox = client, sandbox_id, toolbox
        self._stdout_offset = self._stderr_offset = 0

    async def info(self) -> api.Task:
        return await self._client.get_task(self._sandbox_id, self.id)

    async def kill(self) -> api.Task:
        return await self._client.kill_task(self._sandbox_id, self.id)

    async def wait(
        self, *, on_stdout: Callable[[str], Any] | None = None, on_stderr: Callable[[str], Any] | None = None
    ) -> Outcome:
        """Passes on new output and answers tools until the task ends. Interrupting this leaves the task running."""
        while True:
            seen = await self._client.get_task(
                self._sandbox_id,
                self.id,
                stdout_offset=self._stdout_offset,
                stderr_offset=self._stderr_offset,
                wait_s=POLL_S,
            )
            self._stdout_offset, self._stderr_offset = seen.stdout_offset, seen.stderr_offset
            for listener, text in (on_stdout, seen.stdout), (on_stderr, seen.stderr):
                if listener and text:
                    await concurrency.finish(listener(text))
            if seen.error:
                raise error_for(seen.error.to_dict())
            if seen.result and not seen.more:
                self._toolbox.stop()
                return cast(Outcome, seen.result)
            self._toolbox.check()
            for call in seen.tool_calls:
                self._toolbox.take(call.to_dict())
            if seen.tool_calls:
                await concurrency.sleep(TOOL_POLL_S)
