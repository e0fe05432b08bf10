"""A run of pickles, cut so that each large part is a blob of its own, which is stored once while it does not change."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Iterable
from typing import Any, Union

LARGE_BYTES = 256 * 1024
# The broker's limit, less the save's head and the context's history.
MAX_BLOBS = 1022

# Bytes that stand in the head, or the number of a blob.
Piece = Union[bytes, int]


class Writer:
    """Holds references to the large parts, not copies."""

    def __init__(self, check: Callable[[], None]) -> None:
        self.pieces: list[Piece] = []
        self.buffers: list[int] = []
        self.blobs: list[list[memoryview]] = []
        self._check = check
        self._pending: list[memoryview] = []

    def write(self, data: Any) -> None:
        self._check()
        view = data.raw() if type(data) is pickle.PickleBuffer else memoryview(data)
        if len(view) >= LARGE_BYTES:
            self.cut()
        self._pending.append(view)
        if len(view) >= LARGE_BYTES:
            self.cut()

    def keeps_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if len(view := buffer.raw()) < LARGE_BYTES or len(self.blobs) == MAX_BLOBS:
            return True
        self.buffers.append(len(self.blobs))
        self.blobs.append([view])
        return False

    def cut(self) -> None:
        parts, self._pending = self._pending, []
        if sum(map(len, parts)) >= LARGE_BYTES and len(self.blobs) < MAX_BLOBS:
            self.pieces.append(len(self.blobs))
            self.blobs.append(parts)
        elif parts:
            self.pieces.append(b"".join(parts))


class _Joined(io.RawIOBase):
    def __init__(self, parts: Iterable[Any]) -> None:
        self._parts = iter(parts)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        if not self._rest:
            self._rest = memoryview(next(self._parts, b""))
        size = min(len(target), len(self._rest))
        target[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def reader(pieces: list[Piece], blobs: list[memoryview]) -> Any:
    return io.BufferedReader(_Joined(blobs[piece] if isinstance(piece, int) else piece for piece in pieces))
