"""What differs between the two forms of the library, for blocking code."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

MAX_TOOLS_AT_ONCE = 32
# Each answer in flight takes a connection.
MAX_ANSWERS_IN_FLIGHT = 8


def sleep(seconds: float) -> None:
    time.sleep(seconds)


def begin_in_constructor(work: Callable[[], object]) -> None:
    work()


def finish(value: Any) -> Any:
    """What a callback returned, which may be a coroutine."""
    return asyncio.run(value) if inspect.iscoroutine(value) else value


def call_tool(function: Callable[[], Any], is_coroutine: bool) -> Any:
    return finish(function())


class Workers:
    """Works on a run's tool calls in threads, so that the run's stream is still read."""

    def __init__(self) -> None:
        self.answering = threading.Semaphore(MAX_ANSWERS_IN_FLIGHT)
        self._threads = ThreadPoolExecutor(MAX_TOOLS_AT_ONCE, "cellblock-tool")

    def start(self, work: Callable[[], None]) -> None:
        self._threads.submit(contextvars.copy_context().run, work)

    def stop(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
