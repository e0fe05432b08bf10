"""A tool's type hints as a JSON Schema, and the way from checked JSON back to the hinted types."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import inspect
import types
import typing
from collections import abc
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from uuid import UUID

from typing_extensions import NotRequired, Required, is_typeddict

Schema = dict[str, Any]


class Form(NamedTuple):
    schema: Schema
    convert: abc.Callable[[Any], Any] = lambda value: value


def _read_time(text: str) -> datetime.datetime:
    """Python 3.10 does not know the Z."""
    return datetime.datetime.fromisoformat(text.replace("Z", "+00:00"))


PLAIN_FORMS = {
    Any: Form({}),
    object: Form({}),
    type(None): Form({"type": "null"}),
    str: Form({"type": "string"}),
    bool: Form({"type": "boolean"}),
    int: Form({"type": "integer"}, int),
    float: Form({"type": "number"}, float),
    datetime.date: Form({"type": "string", "format": "date"}, datetime.date.fromisoformat),
    datetime.datetime: Form({"type": "string", "format": "date-time"}, _read_time),
    Decimal: Form({"type": "string"}, Decimal),
    Path: Form({"type": "string"}, Path),
    UUID: Form({"type": "string", "format": "uuid"}, UUID),
}
COLLECTIONS = {list: list, abc.Sequence: list, abc.Iterable: list, tuple: tuple, set: set, frozenset: frozenset}
JSON_TYPES = {
    type(None): "null",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
}


def to_json(value: Any) -> Any:
    """The `default` of json.dumps."""
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, (Decimal, PurePath, UUID)):
        return str(value)
    if isinstance(value, (set, frozenset, abc.Iterator)):
        return list(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"JSON has no {type(value).__name__}")


def _may_hold(schema: Schema, value: Any) -> bool:
    if "enum" in schema:
        return value in schema["enum"]
    kind = "integer" if isinstance(value, float) and value.is_integer() else JSON_TYPES[type(value)]
    return schema.get("type", kind) == kind or (kind == "integer" and schema["type"] == "number")


def _union(forms: list[Form]) -> Form:
    def convert(value: Any) -> Any:
        failure: Exception = TypeError(f"{value!r} fits none of the parameter's types")
        # An int stays one where both int and float would do.
        for form in sorted(forms, key=lambda form: form.schema.get("type") == "number"):
            try:
                if _may_hold(form.schema, value):
                    return form.convert(value)
            except (TypeError, ValueError, KeyError) as error:
                failure = error
        raise failure

    return Form({"anyOf": [form.schema for form in forms]}, convert)


def _choice(values: abc.Iterable[Any]) -> Form:
    by_json = {to_json(value) if isinstance(value, enum.Enum) else value: value for value in values}
    return Form({"enum": list(by_json)}, by_json.__getitem__)


def _record(members: dict[str, Form], required: abc.Iterable[str], others: Form | None = None) -> Form:
    schema = {
        "type": "object",
        "properties": {name: form.schema for name, form in members.items()},
        "required": list(required),
        "additionalProperties": others is not None and others.schema,
    }

    def convert(given: dict[str, Any]) -> dict[str, Any]:
        forms = dict.fromkeys(given, others) | members if others else members
        return {name: forms[name].convert(value) for name, value in given.items()}

    return Form(schema, convert)


class _Reader:
    def __init__(self) -> None:
        self.definitions: Schema = {}
        self._open: list[Any] = []

    def parameters(self, function: abc.Callable[..., Any]) -> Form:
        members, required, others = {}, [], None
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise TypeError(f"{name} cannot be given by name")
            try:
                form = self.read(_hint_of(parameter, function))
            except (TypeError, NameError) as error:
                raise TypeError(f"{name}: {error}") from None
            if parameter.kind is parameter.VAR_KEYWORD:
                others = form
                continue
            if parameter.default is parameter.empty:
                required.append(name)
            elif type(parameter.default) in (str, int, bool, type(None)):
                form = form._replace(schema=form.schema | {"default": parameter.default})
            members[name] = form
        return _record(members, required, others)

    def read(self, hint: Any) -> Form:
        origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
        if origin is typing.Annotated:
            form = self.read(parts[0])
            texts = [part for part in parts if isinstance(part, str)]
            return form._replace(schema=form.schema | {"description": " ".join(texts)}) if texts else form
        if origin in (Required, NotRequired):
            return self.read(parts[0])
        if origin in (typing.Union, types.UnionType):
            return _union([self.read(part) for part in parts])
        if origin is typing.Literal:
            return _choice(parts)
        if origin is tuple and parts and parts[-1] is not ...:
            forms = [self.read(part) for part in parts]
            schema = {"type": "array", "prefixItems": [form.schema for form in forms]}
            return Form(
                schema | {"minItems": len(forms), "maxItems": len(forms)},
                lambda given: tuple(form.convert(value) for form, value in zip(forms, given, strict=True)),
            )
        if origin in COLLECTIONS:
            item = self.read(parts[0] if parts else Any)
            return Form(
                {"type": "array", "items": item.schema}, lambda given: COLLECTIONS[origin](map(item.convert, given))
            )
        if origin in (dict, abc.Mapping) and (not parts or parts[0] is str):
            return _record({}, [], self.read(parts[1] if parts else Any))
        return PLAIN_FORMS[hint] if hint in PLAIN_FORMS else self._read_class(hint)

    def _read_class(self, hint: Any) -> Form:
        if isinstance(hint, enum.EnumMeta):
            return _choice(hint)
        if hasattr(hint, "model_json_schema"):
            # Models of different parameters may share a name, so each keeps its definitions apart.
            place = f"model{len(self.definitions)}"
            schema = hint.model_json_schema(ref_template=f"#/$defs/{place}/$defs/{{model}}")
            if "$defs" in schema:
                self.definitions[place] = {"$defs": schema.pop("$defs")}
            return Form(schema, hint.model_validate)
        if hint in self._open:
            raise TypeError(f"{hint.__name__} contains itself")
        self._open.append(hint)
        if is_typeddict(hint):
            hints = typing.get_type_hints(hint, include_extras=True)
            required = [
                name
                for name, member in hints.items()
                if typing.get_origin(member) is Required
                or (name in hint.__required_keys__ and typing.get_origin(member) is not NotRequired)
            ]
            form = _record({name: self.read(member) for name, member in hints.items()}, required)
        elif isinstance(hint, type) and dataclasses.is_dataclass(hint):
            fields = self.parameters(hint)
            form = Form(fields.schema, lambda given: hint(**fields.convert(given)))
        else:
            raise TypeError(f"JSON has no {getattr(hint, '__name__', hint)}")
        self._open.pop()
        return form


def _hint_of(parameter: inspect.Parameter, function: Any) -> Any:
    """One at a time, since the return type may name what exists only for a type checker."""
    if parameter.annotation is parameter.empty:
        return Any
    holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
    function = inspect.unwrap(getattr(function, "func", function))
    names = getattr(function, "__globals__", None) or getattr(inspect.getmodule(function), "__dict__", {})
    return typing.get_type_hints(holder, names, include_extras=True)["hint"]


def read_parameters(function: abc.Callable[..., Any]) -> Form:
    """Raises TypeError, naming the parameter, if JSON cannot carry one."""
    reader = _Reader()
    form = reader.parameters(function)
    return form._replace(schema=form.schema | {"$defs": reader.definitions}) if reader.definitions else form
