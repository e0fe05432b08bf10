"""Standard output and error: real text streams on descriptors 1 and 2, which are pipes that the broker reads."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import fcntl
import io
import os
import select
import sys
import termios
import threading
from time import monotonic, sleep  # Bound early: tests that the user runs may mock them.
from typing import Any

from .encoding import REPLACE

MAX_HELD_BYTES = 8192
# How long a thread waits for another to finish its line: in short waits, so that a stall of the whole
# process counts as one.
LINE_WAIT_S, LINE_WAITS = 0.02, 25
RECEIPT_PATIENCE_S = 1.0
RECEIPT_POLL_S = 0.00002
_KERNEL_THREADS = 1
_C_UNBUFFERED = 2

_libc = ctypes.CDLL(None)


def write_all(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:  # A child, such as Node, has made the shared pipe non-blocking.
            waiting = select.poll()
            waiting.register(fd, select.POLLOUT)
            waiting.poll()


def _await_empty(fd: int, deadline: float) -> None:
    """Gives up on a pipe that another writer keeps filling."""
    unread = ctypes.c_int()
    while monotonic() < deadline:
        fcntl.ioctl(fd, termios.FIONREAD, unread)
        if not 0 < unread.value <= select.PIPE_BUF:
            return
        sleep(RECEIPT_POLL_S)


class Turns:
    """`print` writes its text and its newline apart. Threads take turns by the line, so that lines stay whole."""

    def __init__(self) -> None:
        # It knows its owner, so a signal handler that prints never waits for its own thread.
        self._lock: Any = threading.RLock()
        self._lines = 0
        self._is_patient = True
        self.is_writing = False

    def take(self) -> None:
        lines, waits = self._lines, 0
        while self._is_patient and not self._lock._is_owned() and not self._lock.acquire(timeout=LINE_WAIT_S):
            waits = waits + 1 if lines == self._lines and not self.is_writing else 0
            lines = self._lines
            if waits == LINE_WAITS:
                self._is_patient = False  # This code leaves lines open, so waiting would only slow it down.

    def give_up(self) -> None:
        if self._lock._is_owned():
            self._lines += 1
            with contextlib.suppress(RuntimeError):  # Such a handler has just given it up.
                self._lock.release()


class Pipe(io.BufferedIOBase):
    """Writes at once, so that a crash loses nothing, unless `joins_lines` is set."""

    mode = "wb"

    def __init__(self, fd: int, name: str) -> None:
        self.name = name
        self.raw = io.FileIO(fd, "wb", closefd=False)
        self._fd = fd
        self.reset(joins_lines=False)

    def reset(self, joins_lines: bool) -> None:
        self._joins_lines = joins_lines
        self._held: dict[int, bytes] = {}
        self._turns = Turns()

    def write(self, data: Any) -> int:
        chunk = data if type(data) is bytes else memoryview(data).tobytes()
        if self._joins_lines:
            self._write_whole_lines(chunk)
        elif chunk:
            turns = self._turns
            if _thread._count() > _KERNEL_THREADS:
                turns.take()
            turns.is_writing = True  # A full pipe is no sign of a line that was left open.
            try:
                write_all(self._fd, chunk)
            finally:
                turns.is_writing = False
            if chunk[-1] in b"\r\n":
                turns.give_up()
        return len(chunk)

    def _write_whole_lines(self, chunk: bytes) -> None:
        thread = _thread.get_ident()
        text = self._held.pop(thread, b"") + chunk
        if b"\n" in chunk or b"\r" in chunk or len(text) >= MAX_HELD_BYTES:
            write_all(self._fd, text)
        else:
            self._held[thread] = text

    def flush(self) -> None:
        write_all(self._fd, self._held.pop(_thread.get_ident(), b""))
        self._turns.give_up()

    def flush_all_threads(self) -> None:
        for thread in list(self._held):
            with contextlib.suppress(OSError):  # The code may have closed the descriptor.
                write_all(self._fd, self._held.pop(thread, b""))
        self._turns.give_up()

    def close(self) -> None:
        """Stays open: a discarded wrapper closes its buffer, and the next call still needs it."""
        self.flush()

    def fileno(self) -> int:
        return self._fd

    def writable(self) -> bool:
        return True


class Text(io.TextIOWrapper):
    mode = "w"

    def __init__(self, pipe: Pipe) -> None:
        super().__init__(pipe, encoding="utf-8", errors=REPLACE, write_through=True)  # type: ignore[arg-type]

    def detach(self) -> Any:
        """Stays usable, for the same reason that a Pipe stays open."""
        return self.buffer


class Streams:
    """The stream objects are the same for life, because logging handlers and progress bars keep them."""

    def __init__(self) -> None:
        self._pipes = (Pipe(1, "<stdout>"), Pipe(2, "<stderr>"))
        self._texts = tuple(map(Text, self._pipes))
        self._private_fds: list[int] = []
        # Held open, so that a call can begin even when the code has used up every descriptor.
        self.null_fd: int | None = None
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__ = self._texts  # type: ignore[misc]
        _libc.setvbuf(ctypes.c_void_p.in_dll(_libc, "stdout"), None, _C_UNBUFFERED, ctypes.c_size_t(0))
        os.register_at_fork(before=self.flush, after_in_child=self.join_lines)

    def attach(self, fds: list[int]) -> None:
        """Takes over the broker's pipes. Our own copies stay put when code redirects 1 and 2."""
        for fd in fds:
            self._private_fds.append(fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3))
            os.close(fd)
        if self.null_fd is None:
            self.null_fd = os.open(os.devnull, os.O_RDWR)
        self.restore()

    def detach(self) -> None:
        if self.null_fd is not None:
            os.dup2(self.null_fd, 1)
            os.dup2(self.null_fd, 2)
        while self._private_fds:
            os.close(self._private_fds.pop())

    def descriptors(self) -> list[int]:
        return [1, 2, *self._private_fds]

    def restore(self) -> None:
        """Undoes a call's redirections, which would otherwise swallow the output of every later call."""
        for target, fd in enumerate(self._private_fds, start=1):
            os.dup2(fd, target)
        sys.stdout, sys.stderr = self._texts
        for pipe, text in zip(self._pipes, self._texts):
            pipe.reset(joins_lines=False)
            if text.errors != REPLACE or text.encoding != "utf-8" or not text.write_through:
                text.reconfigure(encoding="utf-8", errors=REPLACE, write_through=True)

    def join_lines(self) -> None:
        """Until the next `restore`, the start of a line waits for its end or for a flush.

        Processes cannot take turns as threads do, so this is how a forked child keeps its lines whole.
        """
        for pipe in self._pipes:
            pipe.reset(joins_lines=True)

    def flush(self) -> None:
        for stream, own, pipe in zip((sys.stdout, sys.stderr), self._texts, self._pipes):
            try:
                if stream is not own or not own.write_through:
                    stream.flush()
            except Exception:  # It may be anything that the code put there.
                pass
            pipe.flush_all_threads()
        _libc.fflush(None)

    def write_mark(self, mark: bytes) -> None:
        for fd in self._private_fds:
            write_all(fd, mark)

    def await_message(self, mark: bytes) -> None:
        """The broker reads nothing after a mark until it has its message. A second copy, once read, is a receipt."""
        deadline = monotonic() + RECEIPT_PATIENCE_S
        for fd in self._private_fds[-1:]:
            _await_empty(fd, deadline)
            write_all(fd, mark)
            _await_empty(fd, deadline)
