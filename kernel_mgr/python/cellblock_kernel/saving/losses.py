"""What could not be saved or loaded, and why."""

from __future__ import annotations

from typing import NamedTuple

MAX_CHARACTERS = 300


class Unsavable(Exception):
    """Its text is the whole reason."""


class Loss(NamedTuple):
    name: str
    type: str
    reason: str


def type_name(value: object) -> str:
    return str(vars(type)["__name__"].__get__(type(value)))


def reason_of(error: BaseException) -> str:
    if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
        return "it is nested too deeply"
    try:
        text = str(error)
    except Exception:
        text = ""
    return (text if isinstance(error, Unsavable) else f"{type_name(error)}: {text}".removesuffix(": "))[:MAX_CHARACTERS]
