"""What Python does when a script ends, for a call that runs a whole file."""

from __future__ import annotations

import atexit
import contextlib
import functools
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from . import interrupts
from .tracebacks import library_of

# A pool's threads wait for work for as long as the pool exists.
_POOL_THREADS = {"concurrent.futures.thread": "_threads_queues", "concurrent.futures.process": "_threads_wakeups"}


@contextlib.contextmanager
def finishing() -> Iterator[None]:
    """Afterwards, waits for the threads that the block started, and runs its exit handlers."""
    earlier = set(_threads())
    handlers: list[Callable[[], object]] = []
    register_for_good = atexit.register

    def register(function: Any, /, *arguments: Any, **options: Any) -> Any:
        if library_of(sys._getframe(1).f_code.co_filename) or atexit.register is not register:
            return register_for_good(function, *arguments, **options)
        handlers.append(functools.partial(function, *arguments, **options))
        return function

    atexit.register = register  # type: ignore[assignment]
    try:
        yield
        while started := [thread for thread in _threads() if thread not in earlier]:
            with interrupts.Resumed():
                started[0].join()
    finally:
        atexit.register = register_for_good
    for handler in reversed(handlers):
        try:
            with interrupts.Resumed():
                handler()
        except Exception:
            traceback.print_exc()


def _threads() -> list[threading.Thread]:
    pooled = {thread for module, name in _POOL_THREADS.items() for thread in getattr(sys.modules.get(module), name, ())}
    return [thread for thread in threading.enumerate() if not thread.daemon and thread not in pooled]
