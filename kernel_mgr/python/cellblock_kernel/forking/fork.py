"""The steps of a fork, in their order."""

from __future__ import annotations

import contextlib
import errno
import os
import random
import signal
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from .. import native_libraries
from ..notices import Notice
from . import descriptors, event_loops, libraries, threads
from .refused import Refused

if TYPE_CHECKING:
    from ..kernel import Kernel


REPARENTING_POLL_S = 0.0002


class Fork:
    """`prepare` once, `split` any number of times, and `resume` in each process that goes on to run code."""

    def __init__(self, kernel: Kernel) -> None:
        self.notices: list[Notice] = []
        self._kernel = kernel
        self._pools: list[object] = []
        self._resumptions: list[Callable[[], object]] = []

    def prepare(self, control_thread: int) -> None:
        """Raises Refused before it has changed anything."""
        shell = self._kernel.shell
        if self._kernel.debugging.is_attached():
            raise Refused("a debugger is attached; turn it off first")
        self._kernel.debugging.stop_tracing()
        self._pools = threads.idle_pools(control_thread)
        descriptors.refuse_locks()
        maps = native_libraries.mappings()
        libraries.pause(maps, shell.user_ns, self._resumptions)
        self._kernel.wire.streams.flush()
        self.notices = [*libraries.shared_memory_notices(maps), *threads.left_behind_notices(self._pools)]

    def split(self, side_channels: set[int]) -> bool:
        """True in the copy, which by then is a child of the sandbox's first process and leads its own session."""
        # Not in `prepare`, where ZeroMQ's epoll sets are still open.
        loops = event_loops.survey(self._kernel.shell.event_loop.existing(), self.notices)
        own = {0, *side_channels, *self._kernel.wire.streams.descriptors(), *event_loops.wake_up_descriptors(loops)}
        files = descriptors.survey(own | libraries.helper_descriptors(), self.notices)
        random_state = random.getstate()
        if not _fork_twice():
            return False
        descriptors.separate(files)
        event_loops.separate(loops)
        threads.reset(self._pools)
        self._pools = []
        libraries.reset_in_copy()
        random.setstate(random_state)  # Python reseeds it at every fork.
        return True

    def resume(self) -> None:
        while self._resumptions:
            try:
                self._resumptions.pop()()
            except Exception as error:
                print(f"after a fork: {error!r}", file=sys.stderr)


def _fork_twice() -> bool:
    """The process in the middle reports that the copy exists, and exits."""
    verdict, verdict_sender = os.pipe()
    try:
        middle = os.fork()
        if middle == 0:
            return _leave_parent(verdict_sender)
        status = 0
        with contextlib.suppress(ChildProcessError):  # The code may have set SIGCHLD to be ignored.
            status = os.waitpid(middle, 0)[1]
        if os.WIFSIGNALED(status) and os.WTERMSIG(status) != signal.SIGKILL:
            crash = signal.strsignal(os.WTERMSIG(status))
            raise Refused(f"the copy crashed as it started ({crash}): something that is loaded does not survive a fork")
        os.set_blocking(verdict, False)
        os.read(verdict, 1)
        return False
    except OSError as error:
        if error.errno not in (errno.EAGAIN, errno.ENOMEM):
            raise
        raise Refused("the sandbox has no room for another process: free some memory or end a process") from error
    finally:
        os.close(verdict)
        os.close(verdict_sender)


def _leave_parent(verdict_sender: int) -> bool:
    try:
        middle = os.getpid()
        os.setsid()
        if os.fork() != 0:
            os.write(verdict_sender, b"\1")
            os._exit(0)
        os.setsid()
        while os.getppid() == middle:
            time.sleep(REPARENTING_POLL_S)
        return True
    except BaseException:
        os._exit(1)
