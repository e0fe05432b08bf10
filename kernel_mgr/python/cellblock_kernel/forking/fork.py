"""The steps of a fork, in their order."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from .. import native_libraries
from ..notices import Notice
from . import descriptors, event_loops, libraries, orphan, threads
from .refused import Refused

if TYPE_CHECKING:
    from ..kernel import Kernel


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

    def split(self, side_channels: set[int], deadline: orphan.Deadline) -> bool:
        """True in the copy, which has none of the kernel's sockets."""
        wire = self._kernel.wire
        own = {0, *side_channels, *wire.streams.descriptors(), *libraries.helper_descriptors()}
        opened = {fd: mode for fd, mode in descriptors.open_descriptors() if fd not in own and not wire.owns(fd)}
        loops = event_loops.survey(self._kernel.shell.event_loop.existing(), opened, self.notices)
        for fd in event_loops.wake_up_descriptors(loops):
            opened.pop(fd, None)
        files = descriptors.survey(opened, self.notices)
        random_state = random.getstate()
        if not orphan.fork(deadline):
            return False
        wire.abandon(fd for fd, _ in descriptors.open_descriptors())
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
