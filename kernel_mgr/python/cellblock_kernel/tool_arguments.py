"""A tool's JSON Schema as a Python signature, and the check of its arguments before they leave the sandbox."""

from __future__ import annotations

import inspect
import keyword
import math
import unicodedata
from collections.abc import Mapping
from typing import Any

from .tool_line import ToolError

_TYPES: dict[str, Any] = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
    "null": type(None),
}


def python_name(name: str) -> str:
    name = unicodedata.normalize("NFKC", name)
    name = "".join(c if (("_" if i else "") + c).isidentifier() else "_" for i, c in enumerate(name))
    return name + "_" if not name or keyword.iskeyword(name) else name


def _part(schema: Any, key: str, kind: type[Any]) -> Any:
    value = schema.get(key) if isinstance(schema, dict) else None
    return value if isinstance(value, kind) else kind()


def _type_names(schema: Any) -> list[Any]:
    return _part(schema, "type", list) or list(filter(None, [_part(schema, "type", str)]))


class _Text(str):
    """Shows in a signature without quotes."""

    __repr__ = str.__str__


class Parameters:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema
        self._properties = _part(schema, "properties", dict)
        self._required = _part(schema, "required", list)
        # By Python name. Where two would share one, the name that needed no change keeps it.
        self._names: dict[str, str] = {}
        for name in sorted(self._properties, key=lambda name: name not in self._required):
            if python_name(name) == name or python_name(name) not in self._properties:
                self._names.setdefault(python_name(name), name)

    def signature(self) -> inspect.Signature:
        return inspect.Signature([self._parameter(*names) for names in self._names.items()])

    def _parameter(self, alias: str, name: str) -> inspect.Parameter:
        schema, empty = self._properties[name], inspect.Parameter.empty
        types = [_TYPES[kind].__name__.replace("NoneType", "None") for kind in _TYPES if kind in _type_names(schema)]
        default = schema["default"] if isinstance(schema, dict) and "default" in schema else _Text("...")
        return inspect.Parameter(
            alias,
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=empty if name in self._required else default,
            annotation=_Text(" | ".join(types)) or empty,
        )

    def describe(self) -> str:
        lines = []
        for alias, name in self._names.items():
            schema = self._properties[name]
            shape = {k: v for k, v in schema.items() if k not in _SHOWN} if isinstance(schema, dict) else {}
            if said := " ".join(filter(None, [_part(schema, "description", str), str(shape or "")])):
                lines.append(f"    {alias}: {said}")
        return "\n".join(["Arguments:", *lines]) if lines else ""

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments as JSON. Defaults are left to the tool."""
        if len(args) > len(self._names):
            raise ToolError(f"it takes at most {len(self._names)} positional arguments, and got {len(args)}")
        arguments = dict(zip(self._names.values(), args))
        for alias, value in kwargs.items():
            if (name := self._names.get(alias, alias)) in arguments:
                raise ToolError(f"arguments.{name}: is given twice")
            arguments[name] = value
        arguments = _as_json(arguments, "arguments")
        _check(self._schema, arguments, "arguments")
        return arguments


_SHOWN = ("description", "type", "default", "title")


def _as_json(value: Any, path: str) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        raise ToolError(f"{path}: JSON has no {value}")
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Mapping):
        if wrong := [key for key in value if not isinstance(key, str)]:
            raise ToolError(f"{path}: JSON's keys are strings, and {wrong[0]!r} is not")
        return {key: _as_json(item, f"{path}.{key}") for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_as_json(item, f"{path}[{index}]") for index, item in enumerate(value)]
    if type(value).__module__ == "numpy" and getattr(getattr(value, "dtype", None), "kind", "?") in "biufU":
        return _as_json(value.tolist(), path)
    raise ToolError(f"{path}: a {type(value).__name__} is not JSON; convert it first")


def _has_type(value: Any, kind: Any) -> bool:
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        return kind == "number" or (kind == "integer" and value == int(value))
    return kind != "integer" and isinstance(value, _TYPES.get(str(kind), ()))


def _check(schema: Any, value: Any, path: str) -> None:
    """Types, choices and members. The broker checks the whole schema."""
    if schema is False:
        raise ToolError(f"{path}: is not allowed")
    if (kinds := _type_names(schema)) and not any(_has_type(value, kind) for kind in kinds):
        raise ToolError(f"{path}: must be of type {' or '.join(map(str, kinds))}, not {type(value).__name__}")
    if (choices := _part(schema, "enum", list)) and value not in choices:
        raise ToolError(f"{path}: must be one of {choices}")
    if isinstance(value, list) and not _part(schema, "prefixItems", list):
        for index, item in enumerate(value):
            _check(_part(schema, "items", dict), item, f"{path}[{index}]")
    if isinstance(value, dict) and isinstance(schema, dict):
        others = None if "patternProperties" in schema else schema.get("additionalProperties")
        for key, item in value.items():
            _check(_part(schema, "properties", dict).get(key, others), item, f"{path}.{key}")
        if missing := [name for name in _part(schema, "required", list) if str(name) not in value]:
            raise ToolError(f'{path}: lacks "{missing[0]}", which is required')
