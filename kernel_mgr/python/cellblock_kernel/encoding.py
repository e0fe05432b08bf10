"""Any text as valid UTF-8, and any value as valid JSON."""

from __future__ import annotations

import base64
import codecs
import json
import math
import numbers
from collections.abc import Mapping
from typing import Any

# The name of an error handler: a lone surrogate becomes U+FFFD, where Python's "replace" would give "?".
REPLACE = "cellblock_replace"
MAX_DEPTH = 48


def _replace(error: UnicodeError) -> tuple[str | bytes, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    count = error.end - error.start
    return ("\ufffd".encode() * count if error.encoding == "utf-8" else "?" * count), error.end


codecs.register_error(REPLACE, _replace)


def to_utf8(text: str) -> bytes:
    return text.encode("utf-8", REPLACE)


def to_json(value: Any) -> bytes:
    try:
        return to_utf8(_encode(value))
    except (ValueError, TypeError, RecursionError):
        return to_utf8(_encode(_repaired(value, ())))


def _substitute(value: Any) -> Any:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (set, frozenset, range)):
        return list(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    for method in ("isoformat", "tolist"):
        if hasattr(type(value), method):
            return getattr(value, method)()
    return str(value)


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_substitute).encode


def _repaired(value: Any, parents: tuple[int, ...]) -> Any:
    """The slow path, for NaN, keys that are not text, and cycles."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if id(value) in parents or len(parents) > MAX_DEPTH:
        return "..."
    parents = (*parents, id(value))
    if isinstance(value, dict):
        return {str(key): _repaired(item, parents) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_repaired(item, parents) for item in value]
    return _repaired(_substitute(value), parents)
