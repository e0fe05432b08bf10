"""A copy of the kernel that does one job and exits, unseen by the user's code."""

from __future__ import annotations

import _thread
import contextlib
import gc
import os
import random
import select
import signal
import stat
from collections.abc import Callable
from typing import Any, NoReturn

from ..forking import Refused, descriptors, orphan, threads

_FIRST_TO_DIE = "1000"
_SPARED = "100"
FORK_TIMEOUT_S = 5

# A fork that has hung would keep a cell waiting at every save.
_has_hung = False


def start(job: Callable[[], None], fd: int, control_thread: int) -> bool:
    """False if there can be no copy. It keeps `fd` alone, and ends when the other side of that socket is closed."""
    global _has_hung
    if _has_hung or callable(signal.getsignal(signal.SIGCHLD)):  # The code would hear of a child that it never had.
        return False
    try:
        threads.idle_pools(control_thread, settle_s=0)
        kernel, files, random_state = os.getpid(), _read_positions(), random.getstate()
        verdict, verdict_sender = os.pipe()
    except (Refused, OSError):
        return False
    try:
        with orphan.Deadline(FORK_TIMEOUT_S) as deadline:
            is_copy = orphan.fork(deadline)
    except Refused:
        is_copy = False
    if is_copy:
        _leave_kernel(job, fd, kernel, files, random_state, verdict_sender)
    os.close(verdict_sender)
    has_let_go = bool(os.read(verdict, 1))
    os.close(verdict)
    _has_hung = not has_let_go and deadline.has_run_out()
    return has_let_go


def _read_positions() -> list[descriptors.OpenFile]:
    """Read-only, so that the copy cannot write what is still in a buffer."""
    regular = [fd for fd, mode in descriptors.open_descriptors() if stat.S_ISREG(mode)]
    found = []
    for fd in regular:
        with contextlib.suppress(OSError):
            found.append(descriptors.OpenFile(fd, os.O_RDONLY, os.lseek(fd, 0, os.SEEK_CUR)))
    return found


def _leave_kernel(
    job: Callable[[], None], fd: int, kernel: int, files: list[descriptors.OpenFile], random_state: Any, verdict: int
) -> NoReturn:
    try:
        gc.disable()  # Finalizers would act on what the kernel still uses.
        random.setstate(random_state)  # Python reseeds it at every fork.
        _let_go({fd, verdict}, files)
        os.write(verdict, b"\1")
        _work(job, fd, kernel)
    finally:
        os._exit(1)


def _let_go(kept: set[int], files: list[descriptors.OpenFile]) -> None:
    """Of the kernel's output, and of the pipes, ports and locks that its code may close."""
    descriptors.separate(files)
    null = os.open(os.devnull, os.O_RDWR)
    for fd, mode in list(descriptors.open_descriptors()):
        if fd not in (*kept, null) and (fd <= 2 or not stat.S_ISREG(mode)):
            os.dup2(null, fd)


def _work(job: Callable[[], None], fd: int, kernel: int) -> None:
    def end() -> NoReturn:
        _set_oom_score(kernel, _FIRST_TO_DIE)
        os._exit(0)

    def end_at_hang_up() -> None:
        poller = select.poll()
        poller.register(fd, select.POLLRDHUP)
        poller.poll()
        end()

    # All of a sandbox's processes have the highest score, so the kernel steps back while there is a copy.
    _set_oom_score(os.getpid(), _FIRST_TO_DIE)
    _set_oom_score(kernel, _SPARED)
    try:
        with contextlib.suppress(RuntimeError):  # The sandbox has no room for a thread.
            _thread.start_new_thread(end_at_hang_up, ())
        job()
    finally:
        end()


def _set_oom_score(pid: int, score: str) -> None:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "w") as file:
        file.write(score)
