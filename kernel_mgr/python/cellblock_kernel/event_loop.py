"""The asyncio loop of top-level `await`. It stands still during plain code, so `asyncio.run` works there."""

from __future__ import annotations

import asyncio
import contextlib
import selectors
import threading
from collections.abc import Coroutine, Iterator
from typing import Any

import zmq


def wait_readable(poller: zmq.Poller, loop: asyncio.AbstractEventLoop | None) -> list[Any]:
    """Returns the poller's sockets that have input. The loop, if any, runs until there is one."""
    if loop is None:
        return [socket for socket, _ in poller.poll()]
    fds = [socket if isinstance(socket, int) else socket.get(zmq.FD) for socket, _ in poller.sockets]
    while not (ready := poller.poll(0)):
        for fd in fds:
            loop.add_reader(fd, loop.stop)
        try:
            # A background task that calls exit() ends itself, not the kernel.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()
        finally:
            for fd in fds:
                loop.remove_reader(fd)
    return [socket for socket, _ in ready]


def forget_finished_loop() -> None:
    """After a loop's `close`, `get_event_loop` would give that loop in every later cell."""
    state = getattr(getattr(asyncio.events, "_event_loop_policy", None), "_local", None)
    if state is not None and state._loop is not None and state._loop.is_closed():
        state._loop = None


def supply_loops() -> None:
    """`get_event_loop` makes a loop for the main thread when it has none, which Python 3.14 no longer does."""
    events: Any = asyncio.events
    policy = getattr(events, "_BaseDefaultEventLoopPolicy", None) or events.BaseDefaultEventLoopPolicy
    usual = policy.get_event_loop

    def get_event_loop(self: Any) -> Any:
        if self._local._loop is None and threading.current_thread() is threading.main_thread():
            self.set_event_loop(self.new_event_loop())
        return usual(self)

    policy.get_event_loop = get_event_loop


def _truly_running_loop() -> asyncio.AbstractEventLoop | None:
    loop = asyncio._get_running_loop()
    return loop if loop is not None and loop.is_running() else None


class EventLoop:
    """Made on first use, since most contexts never need one."""

    def __init__(self) -> None:
        self._loop: Any = None

    def existing(self) -> asyncio.AbstractEventLoop | None:
        return None if self._loop is None or self._loop.is_closed() else self._loop

    def make_current(self) -> asyncio.AbstractEventLoop:
        if self.existing() is None:
            # Unlike epoll, poll keeps no state in Linux that a fork would share.
            self._loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        asyncio.set_event_loop(self._loop)
        return self._loop

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        loop = self.make_current()
        task = loop.create_task(coroutine)
        try:
            loop.run_until_complete(task)
        except KeyboardInterrupt as interrupt:
            if task.done():
                raise
            task.cancel()
            try:
                loop.run_until_complete(task)
            except (asyncio.CancelledError, Exception) as cancelled:
                # The cancellation passed through the line that was waiting; the interrupt did not.
                raise interrupt.with_traceback(cancelled.__traceback__) from None
            raise

    @contextlib.contextmanager
    def seeming_to_run(self) -> Iterator[None]:
        """Lets a plain statement create tasks, which start at the next `await` or when the cell ends."""
        asyncio._set_running_loop(self.make_current())
        # Whoever would start a loop asks this, whereas tasks and `get_running_loop` use its twin in C.
        events: Any = asyncio.events
        usual, events._get_running_loop = events._get_running_loop, _truly_running_loop
        try:
            yield
        finally:
            events._get_running_loop = usual
            asyncio._set_running_loop(None)
