"""Any value as plain JSON, within a budget."""

import datetime
import decimal
import math
import sys
from typing import Any

MAX_VALUES = 100_000
MAX_CHARACTERS = 4_000_000
MAX_DEPTH = 32
_INT64 = range(-(2**63), 2**63)


class TooLargeError(Exception):
    """The budget is spent. Part of the data would pass for all of it, so none is given."""


class Budget:
    """What one extra form may still hold."""

    def __init__(self) -> None:
        self._values = MAX_VALUES
        self._characters = MAX_CHARACTERS

    def require(self, values: int) -> None:
        """Fail now, before any work, if that many values will not fit."""
        if values > self._values:
            raise TooLargeError

    def spend(self, values: int, characters: int = 0) -> None:
        self._values -= values
        self._characters -= characters
        if self._values < 0 or self._characters < 0:
            raise TooLargeError


def plain(value: object, budget: Budget, depth: int = 0) -> Any:
    """Convert `value`. NaN, infinities and missing values become None, times ISO text, and other objects their str."""
    if depth > MAX_DEPTH:
        raise TooLargeError
    value = _from_numpy(value, budget)
    if isinstance(value, dict):
        budget.require(len(value))
        budget.spend(1)
        return {key_text(key, budget): plain(item, budget, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        budget.require(len(value))
        budget.spend(1)
        return [plain(item, budget, depth + 1) for item in value]
    scalar = _scalar(value)
    budget.spend(1, len(scalar) if isinstance(scalar, str) else 0)
    return scalar


def key_text(key: object, budget: Budget) -> str:
    text = _text(key.isoformat() if isinstance(key, (datetime.date, datetime.time)) else str(key))
    budget.spend(0, len(text))
    return text.replace("\0", "\ufffd")


def _from_numpy(value: Any, budget: Budget) -> object:
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, (numpy.ndarray, numpy.generic)):
        return value
    budget.require(value.size)
    # In nanoseconds, these would come out as integers.
    if value.dtype.kind in "Mm":
        value = value.astype(f"{value.dtype.kind}8[us]")
    return value.tolist()


def _scalar(value: object) -> object:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if int(value) in _INT64 else str(value)
    if isinstance(value, (float, decimal.Decimal)):
        return float(value) if math.isfinite(value) else None
    pandas = sys.modules.get("pandas")
    if pandas is not None and (value is pandas.NaT or value is pandas.NA):
        return None
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    return _text(str(value))


def _text(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode("utf-8")
