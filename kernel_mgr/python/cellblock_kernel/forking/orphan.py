"""A fork that is a child of the sandbox's first process, so that neither `wait` nor a kill of the kernel finds it."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import ctypes
import errno
import os
import signal
from time import monotonic
from types import FrameType

from .. import native_libraries
from .refused import Refused

REPEAT_S = 0.1
_HUNG = (
    "the fork hung for {:g} s, probably in a handler given to os.register_at_fork or pthread_atfork, and was given up"
)

_python = ctypes.pythonapi
for _name in ("PyOS_BeforeFork", "PyOS_AfterFork_Parent", "PyOS_AfterFork_Child"):
    getattr(_python, _name).restype = None


class Deadline:
    """Raises Refused in whatever hangs within the block. Python swallows that in a fork's handlers, hence `check`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._end = monotonic() + seconds

    def __enter__(self) -> Deadline:
        self._pid = os.getpid()
        self._handler = _signal.signal(signal.SIGALRM, self._on_alarm)
        self._timer = signal.setitimer(signal.ITIMER_REAL, self.seconds, REPEAT_S)
        return self

    def __exit__(self, *_error: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        _signal.signal(signal.SIGALRM, self._handler)
        if os.getpid() == self._pid:
            signal.setitimer(signal.ITIMER_REAL, *self._timer)

    def _on_alarm(self, _number: int, frame: FrameType | None) -> None:
        if frame is not None and frame.f_globals is not globals():
            self.check()

    def has_run_out(self) -> bool:
        return monotonic() >= self._end

    def check(self) -> None:
        if self.has_run_out():
            raise Refused(_HUNG.format(self.seconds))


def fork(deadline: Deadline) -> bool:
    """True in the copy, which leads its own session, and which dies unless it leaves the deadline's block in time."""
    library, timeout_ms = native_libraries.own(), ctypes.c_long(int(deadline.seconds * 1000))
    _python.PyOS_BeforeFork()
    outcome = -1
    try:
        deadline.check()
        # C resets the copy's Python. Any byte code before that could hand the GIL to a thread that is not there.
        outcome = library.cellblock_fork_orphan(timeout_ms, _python.PyOS_AfterFork_Child) if library else _twice()
    finally:
        if outcome != 0:
            _python.PyOS_AfterFork_Parent()
        elif not library:
            _python.PyOS_AfterFork_Child()
    if outcome == -errno.ETIMEDOUT:
        raise Refused(_HUNG.format(deadline.seconds))
    if outcome < 0:
        raise Refused("the sandbox has no room for another process: free some memory or end a process")
    return outcome == 0


def _twice() -> int:
    """The same in two whole forks, for an image whose C library cannot load ours."""
    libc = ctypes.PyDLL(None)
    if (middle := libc.fork()) == 0:
        if (copy := libc.fork()) != 0:
            os._exit(copy < 0)
        os.setsid()
        return 0
    with contextlib.suppress(ChildProcessError):  # The code may have set SIGCHLD to be ignored.
        if middle < 0 or os.waitpid(middle, 0)[1] != 0:
            return -errno.EAGAIN
    return 1
