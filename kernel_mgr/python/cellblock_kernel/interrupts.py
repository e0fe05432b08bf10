"""SIGINT raises KeyboardInterrupt in the user's code, and never in the middle of the kernel's own work."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import signal
from collections.abc import Callable
from threading import get_ident
from time import monotonic  # Bound early: tests that the user runs may mock it.
from types import FrameType

# The broker repeats the signal until the call ends. Clean-up code gets this long before the next one counts.
GRACE_S = 0.4

before_raising: Callable[[], None] | None = None

_main_thread = get_ident()
_allowed = False
_deferring = 0
_pending = False
_raised_at = 0.0


def _on_signal(_number: int, _frame: FrameType | None) -> None:
    global _pending, _raised_at
    if not _allowed or monotonic() - _raised_at < GRACE_S:
        return
    if _deferring:
        _pending = True
        return
    _raised_at = monotonic()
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


class Allowed:
    """Within this block, the signal interrupts."""

    def __enter__(self) -> None:
        global _allowed, _pending, _raised_at
        install()
        _allowed, _pending, _raised_at = True, False, 0.0

    def __exit__(self, *_error: object) -> None:
        global _allowed
        _allowed = False


def forbid() -> None:
    """The user's statements are over, and what is left of `Allowed` is the kernel's own work."""
    global _allowed
    _allowed = False


class Resumed:
    """Within this block, the signal interrupts even after `forbid`: for late work that may take long."""

    def __enter__(self) -> None:
        global _allowed
        self._before, _allowed = _allowed, True

    def __exit__(self, *_error: object) -> None:
        global _allowed
        _allowed = self._before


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
