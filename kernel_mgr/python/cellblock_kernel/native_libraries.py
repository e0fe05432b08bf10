"""What is mapped into this process."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re

OWN_LIBRARY = "/opt/cellblock/libexec/libcellblock-join.so"


@functools.cache
def own() -> ctypes.PyDLL | None:
    """cellblock's C functions, called with the GIL held. None in an image with an older or another C library."""
    try:
        return ctypes.PyDLL(OWN_LIBRARY)
    except OSError:
        return None


def mappings() -> str:
    with open("/proc/self/maps", errors="surrogateescape") as file:
        return file.read()


def loaded(name_part: str, maps: str | None = None) -> list[ctypes.CDLL]:
    """The loaded shared libraries with `name_part` in their file name. Wheels bring copies under altered names."""
    maps = maps or mappings()
    libraries = []
    if name_part in maps:
        for path in set(re.findall(rf" (/.*/lib[^/\n]*{name_part}[^/\n]*)$", maps, re.MULTILINE)):
            with contextlib.suppress(OSError):
                libraries.append(ctypes.CDLL(path, os.RTLD_NOLOAD))
    return libraries
