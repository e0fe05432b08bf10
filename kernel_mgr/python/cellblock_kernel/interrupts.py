"""SIGINT raises KeyboardInterrupt in the user's code, and never in the middle of the kernel's own work."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import signal
from collections.abc import Callable
from threading import get_ident
from time import monotonic  # Bound early: tests that the user runs may mock it.
from types import FrameType
from typing import NoReturn

# The broker repeats the signal until the call ends. Clean-up code gets this long before the next one counts.
GRACE_S = 0.4

before_raising: Callable[[], None] | None = None

_main_thread = get_ident()
_allowed = False
_deferring = 0
_pending = False
_missed = False  # It came during the kernel's own work.
_raised_at = 0.0


def _on_signal(_number: int, _frame: FrameType | None) -> None:
    global _missed, _pending
    if monotonic() - _raised_at < GRACE_S:
        return
    if not _allowed:
        _missed = True
    elif _deferring:
        _pending = True
    else:
        _raise()


def _raise() -> NoReturn:
    global _missed, _raised_at
    _missed, _raised_at = False, monotonic()
    if before_raising is not None:
        before_raising()
    raise KeyboardInterrupt


def install() -> None:
    """Also undoes what earlier code did to the signal. The C module skips 10 µs of enum conversions."""
    _signal.signal(signal.SIGINT, _on_signal)
    _signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT,))


def interrupt_process_group() -> None:
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGINT)
    else:
        os.kill(os.getpid(), signal.SIGINT)


class Expected:
    """One request. Earlier signals are forgotten, and new ones interrupt only where a block within says so."""

    def __enter__(self) -> None:
        global _allowed, _missed, _pending, _raised_at
        install()
        _allowed, _missed, _pending, _raised_at = False, False, False, 0.0

    def __exit__(self, *_error: object) -> None:
        global _allowed
        _allowed = False


class Allowed(Expected):
    """Within this block, the signal interrupts."""

    def __enter__(self) -> None:
        global _allowed
        super().__enter__()
        _allowed = True


def _set_allowed(allowed: bool) -> bool:
    """Returns what held before. Other threads get no signal, and have no say."""
    global _allowed
    before = _allowed
    if get_ident() == _main_thread:
        _allowed = allowed
    return before


def _has_missed_one() -> bool:
    return _missed and _allowed and get_ident() == _main_thread


class Resumed:
    """Within `Expected`: work that may take long, or that calls the user's functions."""

    def __enter__(self) -> None:
        self._before = _set_allowed(True)

    def __exit__(self, *_error: object) -> None:
        _set_allowed(self._before)


class Statement(Resumed):
    """One of the user's statements. It does not begin if the signal has come during the work that leads up to it."""

    def __enter__(self) -> None:
        self._before = _set_allowed(True)
        if _has_missed_one():
            _set_allowed(self._before)
            _raise()


class Suspended:
    """The kernel's own work on a cell, which a statement may have asked for, as `%%capture` does."""

    def __enter__(self) -> None:
        self._before = _set_allowed(False)

    def __exit__(self, *_error: object) -> None:
        _set_allowed(self._before)
        if _has_missed_one():
            _raise()


class Deferred:
    """Within this block, the signal waits for the block's end."""

    def __enter__(self) -> None:
        global _deferring
        if get_ident() == _main_thread:
            _deferring += 1

    def __exit__(self, *_error: object) -> None:
        global _deferring, _pending
        if get_ident() != _main_thread:
            return
        _deferring -= 1
        if _pending and not _deferring:
            _pending = False
            _on_signal(signal.SIGINT, None)
