"""What the next reply should tell the caller besides its output."""

from __future__ import annotations

from typing import Any

MAX_NOTICES = 10

_sentences: list[str] = []
_truncated = False


def add(sentence: str) -> None:
    if sentence not in _sentences and len(_sentences) < MAX_NOTICES:
        _sentences.append(sentence)


def mark_truncated() -> None:
    global _truncated
    _truncated = True


def take() -> dict[str, Any]:
    """The reply's `metadata.cellblock`. Starts afresh."""
    global _truncated
    taken = {"notices": _sentences[:], "truncated": _truncated}
    _sentences.clear()
    _truncated = False
    return taken
