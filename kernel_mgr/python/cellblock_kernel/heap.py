"""The memory that a kernel shares with its template. sandbox/join/python_heap.h says how that works."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Iterator
from time import monotonic

from . import native_libraries

# Longer than the wait for an automatic save, which would undo some of it.
TRIM_AFTER_S = 1.5
# The main thread, the control thread and ZeroMQ's two. Any other could write to a page while it is handed back.
_OWN_THREADS = 4
_POOL_BYTES = ctypes.c_size_t(2**14 if sys.version_info >= (3, 10) else 2**12)

_library: ctypes.PyDLL | None = None
_trim_at: float | None = None
_is_prefetched = False


def _forget_lookups() -> None:
    """Python's cache of attribute lookups holds a reference to each name, and so changes a page for each."""
    ctypes.pythonapi.PyType_ClearCache()


@contextlib.contextmanager
def noting_pages() -> Iterator[None]:
    """In a template: the pages that the block writes are those that `prefetch` will copy."""
    if (library := native_libraries.own()) is None:
        raise OSError("cellblock's library cannot be loaded")
    _forget_lookups()
    if (witness := os.fork()) == 0:
        signal.pause()
        os._exit(0)
    try:
        yield
        library.cellblock_heap_note_written(_POOL_BYTES)
    finally:
        os.kill(witness, signal.SIGKILL)
        os.waitpid(witness, 0)


def share() -> None:
    global _library
    if (_library := native_libraries.own()) is not None:
        _forget_lookups()
        _library.cellblock_heap_share(_POOL_BYTES, ctypes.pythonapi.PyObject_Malloc)


def prefetch() -> None:
    """For a kernel that waits in the pool. It keeps the pages until it has been used."""
    global _is_prefetched
    if _library is not None:
        _library.cellblock_heap_prefetch()
        _is_prefetched = True


def note_use() -> None:
    global _trim_at, _is_prefetched
    _trim_at = None if _is_prefetched or _library is None else monotonic() + TRIM_AFTER_S
    _is_prefetched = False


def note_side_work() -> None:
    global _trim_at
    if _trim_at is None:
        note_use()


def until_trim_ms() -> int | None:
    return None if _trim_at is None else max(int((_trim_at - monotonic()) * 1000), 0)


def trim() -> None:
    global _trim_at
    _trim_at = None
    with contextlib.suppress(OSError):
        if _library is not None and os.stat("/proc/self/task").st_nlink - 2 == _OWN_THREADS:
            _forget_lookups()
            _library.cellblock_heap_trim()
