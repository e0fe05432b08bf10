"""A copy of the kernel that does one job and exits, unseen by the user's code."""

from __future__ import annotations

import _thread
import contextlib
import gc
import os
import select
import signal
import stat
import warnings
from collections.abc import Callable
from typing import NoReturn

from ..forking import Refused, descriptors, threads

_FIRST_TO_DIE = "1000"
_SPARED = "100"


def start(job: Callable[[], None], fd: int, control_thread: int) -> bool:
    """False if there can be no copy. It keeps `fd` alone, and ends when the other side of that socket is closed."""
    try:
        threads.idle_pools(control_thread, settle_s=0)
    except Refused:
        return False
    if callable(signal.getsignal(signal.SIGCHLD)):  # The code would hear of a child that it never had.
        return False
    kernel, files = os.getpid(), _read_positions()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            middle = os.fork()
    except OSError:
        return False
    if middle == 0:
        _leave_kernel(job, fd, kernel, files)
    try:
        return os.waitpid(middle, 0)[1] == 0
    except ChildProcessError:  # The code has set SIGCHLD to be ignored.
        return True


def _read_positions() -> list[descriptors.OpenFile]:
    """Read-only, so that the copy cannot write what is still in a buffer."""
    regular = [fd for fd, mode in descriptors.open_descriptors() if stat.S_ISREG(mode)]
    found = []
    for fd in regular:
        with contextlib.suppress(OSError):
            found.append(descriptors.OpenFile(fd, os.O_RDONLY, os.lseek(fd, 0, os.SEEK_CUR)))
    return found


def _leave_kernel(job: Callable[[], None], fd: int, kernel: int, files: list[descriptors.OpenFile]) -> NoReturn:
    """The copy is a grandchild, so `wait` in the kernel does not find it."""
    status = 1
    try:
        gc.disable()  # Finalizers would act on what the kernel still uses.
        warnings.simplefilter("ignore")
        os.setsid()
        _let_go(fd, files)
        if os.fork() == 0:
            _work(job, fd, kernel)
        status = 0
    finally:
        os._exit(status)


def _let_go(kept: int, files: list[descriptors.OpenFile]) -> None:
    """Of the kernel's output, and of the pipes, ports and locks that its code may close."""
    descriptors.separate(files)
    null = os.open(os.devnull, os.O_RDWR)
    for fd, mode in list(descriptors.open_descriptors()):
        if fd not in (kept, null) and (fd <= 2 or not stat.S_ISREG(mode)):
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
