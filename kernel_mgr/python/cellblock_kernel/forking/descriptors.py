"""Open files, which a fork shares with its parent down to their positions."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import io
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass

from ..notices import Notice
from .refused import Refused

MAX_NAMES = 5
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC | os.O_DIRECT


@dataclass
class OpenFile:
    fd: int
    flags: int
    position: int


def open_descriptors() -> Iterator[tuple[int, int]]:
    """Each descriptor with its file's mode."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        try:
            mode = os.fstat(fd).st_mode
        except OSError:  # The listing's own.
            continue
        yield fd, mode


def _path(fd: int) -> str:
    return os.readlink(f"/proc/self/fd/{fd}")


def has_epoll(opened: dict[int, int]) -> bool:
    return any(_path(fd) == "anon_inode:[eventpoll]" for fd, mode in opened.items() if not stat.S_ISREG(mode))


def refuse_locks() -> None:
    """A lock stays with the original, so the copy would write to a database that it only believes it holds."""
    for fd, mode in open_descriptors():
        if stat.S_ISREG(mode):
            with open(f"/proc/self/fdinfo/{fd}") as details:
                if "\nlock:" in details.read():
                    raise Refused(
                        f"{_path(fd)} is locked, as by an open database or transaction, and a copy's writes to it "
                        "could be lost; close it first"
                    )


def survey(modes: dict[int, int], notices: list[Notice]) -> list[OpenFile]:
    """Flushes the files being written, adds notices of what stays shared, and returns the files to separate."""
    opened = modes.items()
    flags = {fd: fcntl.fcntl(fd, fcntl.F_GETFL) for fd, mode in opened if stat.S_ISREG(mode) or stat.S_ISDIR(mode)}
    written = [fd for fd in flags if flags[fd] & os.O_ACCMODE != os.O_RDONLY]
    found = []
    if written:
        _flush_file_objects()
        names = ", ".join(sorted({_path(fd) for fd in written})[:MAX_NAMES])
        sentence = f"Open for writing in both the copy and the original, which can overwrite each other: {names}."
        found.append(("fork_shares_files", sentence))
    if shared := sum(stat.S_ISSOCK(mode) for _, mode in opened):
        found.append(
            ("fork_shares_sockets", f"{shared} open socket(s) are shared, not copied. Open new ones in the copy.")
        )
    if any(stat.S_ISFIFO(mode) for _, mode in opened):
        found.append(
            (
                "fork_shares_pipes",
                "Pipes and multiprocessing queues are shared, not copied: what one side reads, the other misses.",
            )
        )
    notices += [notice for notice in found if notice not in notices]
    return [OpenFile(fd, flags[fd], os.lseek(fd, 0, os.SEEK_CUR)) for fd in flags if not flags[fd] & os.O_PATH]


def _flush_file_objects() -> None:
    """What is still in a buffer would be written twice."""
    for value in gc.get_objects():
        if issubclass(type(value), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with contextlib.suppress(OSError, ValueError):
                value.flush()


def separate(files: list[OpenFile]) -> None:
    """Gives the copy its own position in each file and folder. /proc finds even a renamed or removed one."""
    for file in files:
        with contextlib.suppress(OSError):  # Its permissions may have changed since it was opened.
            reopened = os.open(f"/proc/self/fd/{file.fd}", file.flags & _KEPT_FLAGS)
            try:
                os.lseek(reopened, file.position, os.SEEK_SET)
                os.dup2(reopened, file.fd, inheritable=os.get_inheritable(file.fd))
            finally:
                os.close(reopened)
