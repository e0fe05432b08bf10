"""Replies as objects."""

from __future__ import annotations

import functools
import types
import typing
from typing import Any

SHOWN_CHARACTERS = 200


class Model:
    """A JSON object whose fields are attributes. Those that a newer broker adds are kept too."""

    def __init__(self, fields: dict[str, Any]) -> None:
        hints = _hints_of(type(self))
        vars(self).update((name, decode(hints.get(name), value)) for name, value in fields.items())

    def to_dict(self) -> dict[str, Any]:
        """As the broker sent it."""
        return {name: _encode(value) for name, value in vars(self).items()}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={_brief(value)}' for name, value in vars(self).items())})"


_hints_of: typing.Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def _brief(value: Any) -> str:
    is_long = isinstance(value, str) and len(value) > SHOWN_CHARACTERS
    return f"{value[:SHOWN_CHARACTERS]!r}..." if is_long else repr(value)


def _encode(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _encode(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_encode(item) for item in value]
    return value.to_dict() if isinstance(value, Model) else value


def _is_model(hint: Any) -> bool:
    return typing.get_origin(hint) is None and isinstance(hint, type) and issubclass(hint, Model)


def _count_missing(model: type, fields: dict[str, Any]) -> int:
    return sum(name not in fields and not hasattr(model, name) for name in _hints_of(model))


def decode(hint: Any, value: Any) -> Any:
    """Turns the parts of `value` that `hint` names a model for into that model."""
    if not isinstance(value, (dict, list)):
        return value
    options = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    if isinstance(value, dict) and (models := list(filter(_is_model, options))):
        return min(models, key=lambda model: _count_missing(model, value))(value)
    item = next((typing.get_args(one)[-1] for one in options if typing.get_origin(one) is type(value)), Any)
    if item is Any:
        return value
    if isinstance(value, list):
        return [decode(item, one) for one in value]
    return {name: decode(item, one) for name, one in value.items()}
