"""What differs between the two forms of the library, for asyncio."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

# Each answer in flight takes a connection.
MAX_ANSWERS_IN_FLIGHT = 8


async def sleep(seconds: float) -> None:
    await asyncio.sleep(seconds)


def begin_in_constructor(work: Callable[[], object]) -> None:
    """A constructor cannot await, so this is left to `async with` or `create`."""


async def finish(value: Any) -> Any:
    """What a callback returned, which may be a coroutine."""
    return await value if inspect.isawaitable(value) else value


async def call_tool(function: Callable[[], Any], is_coroutine: bool) -> Any:
    return await finish(function() if is_coroutine else await asyncio.to_thread(function))


class Workers:
    """Works on a run's tool calls, all at once."""

    def __init__(self) -> None:
        self.answering = asyncio.Semaphore(MAX_ANSWERS_IN_FLIGHT)
        self._tasks: set[asyncio.Future[None]] = set()

    def start(self, work: Callable[[], Awaitable[None]]) -> None:
        task = asyncio.ensure_future(work())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
