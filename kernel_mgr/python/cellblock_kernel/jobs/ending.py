"""Ends a job's program as the interpreter would.

Taking the interpreter apart writes to every page that is shared with the template, which costs more than most programs
do. So it is left out where nobody could tell, and left to the interpreter in every other case.
"""

from __future__ import annotations

import _thread
import atexit
import ctypes
import gc
import io
import os
import sys
from importlib.machinery import ExtensionFileLoader
from typing import NoReturn

# Past this, listing the program's objects would take a share of its memory.
_MOST_NEW_OBJECTS = 200_000
_PLAIN_FILES = (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)
_HARMLESS = (io.StringIO, io.BytesIO)

_flush_c_streams = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(("fflush", ctypes.CDLL(None)))
_template_collections = 0


def note_template() -> None:
    global _template_collections
    _template_collections = _collections()


def _collections() -> int:
    return sum(generation["collections"] for generation in gc.get_stats())


def _new_objects() -> int:
    """An estimate from the collector's counters. Asking the allocator would touch all of the template's heap."""
    return gc.get_count()[0] + (_collections() - _template_collections) * gc.get_threshold()[0]


def end(failure: BaseException | None) -> NoReturn:
    """`failure` is what the program raised."""
    status = _report(failure)
    if isinstance(status, int) and 0 <= status <= 255 and _thread._count() == 0:
        atexit._run_exitfuncs()
        if not _needs_finalizing() and _flush():
            os._exit(status)
    if isinstance(failure, KeyboardInterrupt):
        raise failure
    raise SystemExit(status)


def _report(failure: BaseException | None) -> object:
    """Returns what sys.exit would take."""
    if failure is None:
        return 0
    if isinstance(failure, SystemExit):
        return 0 if failure.code is None else failure.code
    _drop_own_frame(failure)
    vars(sys).update(last_type=type(failure), last_value=failure, last_traceback=failure.__traceback__)
    _flush()
    try:
        sys.excepthook(type(failure), failure, failure.__traceback__)
    except SystemExit as request:
        return _report(request)
    except BaseException as error:
        for title, shown in (
            ("Error in sys.excepthook:", _drop_own_frame(error)),
            ("\nOriginal exception was:", failure),
        ):
            print(title, file=sys.stderr)
            sys.__excepthook__(type(shown), shown, shown.__traceback__)
    if isinstance(failure, KeyboardInterrupt):
        # Raised once more, in silence, it has the interpreter end itself by SIGINT.
        sys.excepthook = lambda *_: None
        return None
    return 1


def _drop_own_frame(error: BaseException) -> BaseException:
    return error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)


def _flush() -> bool:
    try:
        for stream in (sys.stderr, sys.stdout, sys.__stderr__, sys.__stdout__):
            if stream is not None:
                stream.flush()
    except Exception:
        return False
    return bool(_flush_c_streams(None) == 0)


def _needs_finalizing() -> bool:
    """Whether the program left an object with a finalizer, or loaded native code, which may have one of its own."""
    if _new_objects() > _MOST_NEW_OBJECTS:
        return True
    objects = gc.get_objects()  # The template's are frozen, and so not among them.
    kinds = {
        kind
        for kind in set(map(type, objects))
        if kind not in _HARMLESS and (hasattr(kind, "__del__") or issubclass(kind, (ExtensionFileLoader, ctypes.CDLL)))
    }
    return any(not _is_idle_file(item) for item in objects if type(item) in kinds)


def _is_idle_file(item: object) -> bool:
    try:
        return type(item) in _PLAIN_FILES and isinstance(item, io.IOBase) and (item.closed or not item.writable())
    except ValueError:  # It is detached.
        return False
