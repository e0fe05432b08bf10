"""What the next reply should tell the caller besides its output."""

from __future__ import annotations

from typing import Any

MAX_NOTICES = 10

Notice = tuple[str, str]  # A code from base/notice_codes.h, and a sentence.

_waiting: list[Notice] = []
_truncated = False


def add(code: str, sentence: str) -> None:
    if (code, sentence) not in _waiting and len(_waiting) < MAX_NOTICES:
        _waiting.append((code, sentence))


def mark_truncated() -> None:
    global _truncated
    _truncated = True


def take() -> dict[str, Any]:
    """The reply's `metadata.cellblock`. Starts afresh."""
    global _truncated
    taken = {"notices": _waiting[:], "truncated": _truncated}
    _waiting.clear()
    _truncated = False
    return taken
