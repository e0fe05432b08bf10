"""File objects. A closed one comes back closed, and an open one is opened again at its position."""

from __future__ import annotations

import gc
import io
import os
import stat
from typing import Any

from .losses import Unsavable

TYPES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_NEWLINES = ("", "\n", "\r", "\r\n")


def reduce_file(file: Any) -> tuple[Any, ...]:
    raw = _raw(file)
    if type(raw) is not io.FileIO or not hasattr(file, "mode"):
        raise Unsavable("it is a stream that cannot be opened again")
    options: dict[str, Any] = {"mode": file.mode, "buffering": 0 if file is raw else -1}
    if type(file) is io.TextIOWrapper:
        options.update(encoding=file.encoding, errors=file.errors, buffering=1 if file.line_buffering else -1)
    if file.closed:
        return _make_closed, (raw.name, options)
    status, path = os.fstat(file.fileno()), os.readlink(f"/proc/self/fd/{file.fileno()}")
    if not stat.S_ISREG(status.st_mode) or status.st_nlink == 0:
        raise Unsavable("it is an open pipe, device or deleted file")
    if type(file) is io.TextIOWrapper:
        options["newline"] = _newline(file)
    try:
        file.flush()
        position = file.tell()
    except OSError:
        raise Unsavable(f"{path} is open with unwritten data, or in the middle of a loop over its lines") from None
    return _reopen, (raw.name, options, path, position, os.fstat(file.fileno()).st_size)


def _raw(file: Any) -> Any:
    binary = getattr(file, "buffer", file)
    return getattr(binary, "raw", binary)


def _newline(file: io.TextIOWrapper) -> str | None:
    """No attribute tells what `open` was given, but the file refers to it."""
    return next((held for held in gc.get_referents(file) if type(held) is str and held in _NEWLINES), None)


def _open(name: Any, options: dict[str, Any], path: str) -> Any:
    def as_it_is(_name: str, flags: int) -> int:
        return os.open(path, flags & ~(os.O_CREAT | os.O_TRUNC | os.O_EXCL))

    file = open(path, opener=as_it_is, **options)
    _raw(file).name = name
    return file


def _make_closed(name: Any, options: dict[str, Any]) -> Any:
    with _open(name, options, os.devnull) as file:
        return file


def _reopen(name: Any, options: dict[str, Any], path: str, position: int, size: int) -> Any:
    appends = "a" in options["mode"]
    if not appends and os.stat(path).st_size != size:
        raise Unsavable(f"{path} has changed since it was open")
    file = _open(name, options, path)
    if file.readable() or not appends:
        file.seek(position)
    return file
