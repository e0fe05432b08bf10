"""Size caps on results and exceptions, so that no message is too large for the broker to accept."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from . import notices
from .encoding import to_json, to_utf8

_WORST_BYTES_PER_CHARACTER = 4
# The broker counts at least this much for a result, besides its content.
_RESULT_BYTES = 300


@dataclass
class Limits:
    stream_bytes: int = 2**20
    results_bytes: int = 32 * 2**20

    def clip(self, text: str, already_cut: int = 0) -> str:
        """Keeps the head and the tail of text that is over the limit."""
        limit = min(self.stream_bytes, self.results_bytes // 2)
        if len(text) * _WORST_BYTES_PER_CHARACTER <= limit or (len(text) <= limit and len(to_utf8(text)) <= limit):
            return text
        half = max(limit // 2 - 32, 1)
        head = to_utf8(text[:half])[:half].decode(errors="ignore")
        tail = to_utf8(text[-half:])[-half:].decode(errors="ignore")
        notices.mark_truncated()
        return f"{head}\n[... {already_cut + len(text) - len(head) - len(tail)} characters cut ...]\n{tail}"

    def clip_repr(self, value: Any) -> str:
        """For str, bytes and bytearray, whose whole repr might not fit in memory beside them."""
        end = self.stream_bytes
        if len(value) <= 2 * end:
            return self.clip(repr(value))
        return self.clip(repr(value[:end] + value[-end:]), len(value) - 2 * end)

    def _size_of(self, value: Any) -> int:
        """Encoding what is plainly too large would take seconds, and as much memory again."""
        if isinstance(value, (str, bytes)) and len(value) > self.results_bytes:
            return len(value)
        return len(to_json(value))

    def fit_bundle(self, bundle: dict[str, Any]) -> dict[str, Any]:
        """Clips plain text. Other formats are of no use in part, so the largest are left out until the rest fit."""
        fitted = dict(bundle)
        if isinstance(fitted.get("text/plain"), str):
            fitted["text/plain"] = self.clip(fitted["text/plain"])
            if len(fitted) == 1:
                return fitted
        sizes = {mime: self._size_of(value) for mime, value in fitted.items()}
        while sum(sizes.values()) > self.results_bytes:
            mime = max(sizes, key=sizes.__getitem__)
            size = sizes.pop(mime)
            del fitted[mime]
            notices.mark_truncated()
            notices.add(
                "result_too_large",
                f"A result's {mime[:80]} was left out: its {size} bytes are over the limit of {self.results_bytes}. "
                "Save it to a file instead.",
            )
        return fitted or ({"text/plain": "[result too large]"} if bundle else {})


class DisplayBudget:
    """Ends a call's displays once they have filled its reply. The one that crosses the limit is sent."""

    def __init__(self) -> None:
        self._limit: int | None = None
        self._spent = self._left_out = 0

    def begin_call(self, limit: int | None) -> None:
        self._limit = limit
        self.clear()

    def clear(self) -> None:
        self._spent = self._left_out = 0

    def spend(self, bundle: dict[str, Any]) -> None:
        """Counts no more than the broker does, so that what would fit is never refused."""
        if self._limit is not None:
            sizes = (len(value if isinstance(value, str) else to_json(value)) for value in bundle.values())
            self._spent += _RESULT_BYTES + sum(sizes)

    def refuses(self) -> bool:
        """If so, it counts one display as left out."""
        is_spent = self._limit is not None and self._spent >= self._limit
        self._left_out += is_spent
        return is_spent

    def end_call(self) -> None:
        if self._left_out:
            notices.mark_truncated()
            notices.add(
                "displays_left_out",
                f"The cell's displays reached the limit of {self._limit} bytes, so {self._left_out} later ones were "
                "left out. Show less, or save it to files.",
            )
        self.begin_call(None)
