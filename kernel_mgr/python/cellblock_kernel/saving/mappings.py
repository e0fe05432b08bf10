"""Blobs mapped into memory. A page is read when it is first used, and copied when it is first written."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import weakref

# The mmap module would hold a descriptor open for each.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)

_UNWRITTEN = re.compile(r"^([0-9a-f]+)-.*\n(?:[A-Z].*\n)*?Anonymous: +0 kB\n(?:[A-Z].*\n)*?Swap: +0 kB\n", re.MULTILINE)

# Each mapped blob's name, by its address and size.
_names: dict[tuple[int, int], str] = {}


def map_blob(fd: int, name: str) -> memoryview:
    size = os.fstat(fd).st_size
    address = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE, fd, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = (ctypes.c_ubyte * size).from_address(address)
    _names[address, size] = name
    weakref.finalize(memory, _unmap, address, size).atexit = False
    return memoryview(memory).cast("B")


def _unmap(address: int, size: int) -> None:
    del _names[address, size]
    _libc.munmap(address, size)


def unchanged_names() -> dict[tuple[int, int], str]:
    """The blobs that nothing has written to, by address and size. A save need not read these to know their names."""
    if not _names:
        return {}
    with open("/proc/self/smaps", errors="replace") as file:
        text = file.read()
    ends = {int(start, 16): int(end, 16) for start, end in re.findall(r"^([0-9a-f]+)-([0-9a-f]+) ", text, re.MULTILINE)}
    clean = {int(start, 16) for start in _UNWRITTEN.findall(text)}
    return {(at, size): name for (at, size), name in list(_names.items()) if at in clean and ends[at] >= at + size}


def address_of(view: memoryview) -> int | None:
    return None if view.readonly else ctypes.addressof(ctypes.c_char.from_buffer(view))
