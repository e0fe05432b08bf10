"""What makes an agent's call look like `python script.py`: its environment, input, arguments and files."""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
import signal
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from . import environment, tool_line
from .encoding import to_utf8
from .streams import Streams, write_all

DEFAULT_SCRIPT_NAME = "cell.py"
_WRITER_TYPES = frozenset(map(id, (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)))
_MFD_CLOEXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)
_open_files: weakref.WeakSet[Any] = weakref.WeakSet()


def memory_file(text: str) -> int:
    """A descriptor from which `text` can be read."""
    fd = _libc.memfd_create(b"cellblock", _MFD_CLOEXEC)  # conda's Python has no os.memfd_create.
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        write_all(fd, to_utf8(text))
        os.lseek(fd, 0, os.SEEK_SET)
    except OSError:
        os.close(fd)
        raise
    return fd


class StandardInput:
    """Descriptor 0 itself, so that C code and child processes read the same input."""

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._had_text = False
        self._renew_stream()

    def supply(self, text: str | None) -> None:
        """Replaces whatever was left unread. Without text, a reader meets the end at once."""
        if self._streams.null_fd is not None:
            os.dup2(self._streams.null_fd, 0)
        if text:
            os.dup2(fd := memory_file(text), 0)
            os.close(fd)
        if text or self._had_text or not self._is_open():
            self._renew_stream()
        self._had_text = bool(text)
        sys.stdin = self._stream

    def _is_open(self) -> bool:
        try:
            return not self._stream.closed
        except ValueError:  # Detached.
            return False

    def _renew_stream(self) -> None:
        self._stream = open(0, encoding="utf-8", errors="surrogateescape", newline="\n", closefd=False)
        sys.stdin = sys.__stdin__ = self._stream  # type: ignore[misc]


def note_open_files(names: Iterable[str], namespace: dict[str, Any]) -> None:
    for name in names:
        if id(type(value := namespace.get(name))) in _WRITER_TYPES:
            _open_files.add(value)


def flush_files() -> None:
    """A script's exit would flush the files that it left open."""
    for file in list(_open_files):
        with contextlib.suppress(OSError, ValueError):
            file.flush()


@contextlib.contextmanager
def as_script(
    options: dict[str, Any], namespace: dict[str, Any], stdin: StandardInput, streams: Streams
) -> Iterator[None]:
    script = options.get("filename") or DEFAULT_SCRIPT_NAME
    sys.argv = list(options.get("argv") or [script])
    with contextlib.suppress(OSError):  # The working folder may have been removed.
        namespace["__file__"] = os.path.abspath(script)
    namespace.pop("__warningregistry__", None)  # An earlier call's warning would silence this one's.
    streams.restore()
    if options.get("extras"):  # E2B's clients take each write for a line.
        streams.join_lines()
    stdin.supply(options.get("stdin"))
    try:
        with environment.overridden(options.get("env") or {}):
            yield
    finally:
        signal.alarm(0)  # A script's would end with it. Here it would strike a later call, or kill the kernel.
        tool_line.hang_up()
        streams.flush()
        streams.restore()
        stdin.supply(None)
        flush_files()
