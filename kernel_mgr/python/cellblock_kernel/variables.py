"""Names, types, shapes and previews of the user's variables. No method that the user wrote is ever called."""

from __future__ import annotations

import collections
import itertools
import sys
import types
from typing import Any

from .encoding import to_utf8
from .tracebacks import library_of

MAX_VARIABLES = 200
MAX_PREVIEW_CHARACTERS = 120
MAX_ITEMS = 6
MAX_DEPTH = 2

_BRACKETS: dict[Any, str] = {list: "[]", tuple: "()", set: "{}", frozenset: "{}", collections.deque: "[]"}
_SIZED = (str, bytes, bytearray, dict, *_BRACKETS)
_ARRAY_PACKAGES = frozenset({"numpy", "pandas", "polars", "pyarrow", "scipy", "torch", "xarray"})
_PLAIN_VALUE_PACKAGES = frozenset({"datetime", "decimal", "fractions", "pathlib", "uuid", "re"})


def describe_all(namespace: dict[str, Any], hidden: dict[str, Any]) -> dict[str, Any]:
    visible = [
        (name, value)
        for name, value in list(namespace.items())
        if type(name) is str and not name.startswith("_") and (name not in hidden or hidden[name] is not value)
        if not _is(value, types.ModuleType)
    ]
    visible.sort(key=lambda item: item[0])
    return {
        "variables": [_describe(name, value) for name, value in visible[:MAX_VARIABLES]],
        "truncated": len(visible) > MAX_VARIABLES,
    }


def _describe(name: str, value: Any) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": _short(name), "type": _short(_type_name(type(value))), "preview": ""}
    try:
        if base := next((base for base in _SIZED if _is(value, base)), None):
            entry["length"] = base.__len__(value)  # type: ignore[attr-defined]
        elif (shape := _shape(value)) is not None:
            entry["shape"] = shape
        entry["preview"] = _short(_preview(value, 0))
    except Exception:
        entry["preview"] = f"<{entry['type']}>"
    return entry


def _short(text: str) -> str:
    cut = text if len(text) <= MAX_PREVIEW_CHARACTERS else text[: MAX_PREVIEW_CHARACTERS - 3] + "..."
    return to_utf8(cut).decode()


def _is(value: Any, kind: type) -> bool:
    """`isinstance` would ask the value for its `__class__`."""
    return type.__subclasscheck__(kind, type(value))


def _type_name(kind: type) -> str:
    return vars(type)["__name__"].__get__(kind)


def _package(value: Any) -> str:
    module = vars(type)["__module__"].__get__(type(value))
    return module.partition(".")[0] if type(module) is str else ""


def _shape(value: Any) -> list[int] | None:
    shape = getattr(value, "shape", None) if _package(value) in _ARRAY_PACKAGES else None
    return [int(side) for side in shape] if isinstance(shape, tuple) and shape else None


def _preview(value: Any, depth: int) -> str:
    base: Any
    for base in (str, bytes, bytearray):
        if _is(value, base):
            return repr(base.__getitem__(value, slice(MAX_PREVIEW_CHARACTERS)))
    if _is(value, int) and int.bit_length(value) > 4 * MAX_PREVIEW_CHARACTERS:
        return f"<an integer of {int.bit_length(value)} bits>"
    for base in (type(None), bool, int, float, complex, range):
        if _is(value, base):
            return base.__repr__(value)
    if _is(value, type):
        return f"class {_type_name(value)}"
    if _is(value, types.FunctionType):
        return f"{value.__name__}({', '.join(value.__code__.co_varnames[: value.__code__.co_argcount])})"
    if _package(value) in _PLAIN_VALUE_PACKAGES:
        return repr(value)
    if _package(value) in _ARRAY_PACKAGES:
        return _array_preview(value, depth)
    return _container_preview(value, depth) if depth < MAX_DEPTH else "..."


def _joined(items: Any, show: Any) -> str:
    first = list(itertools.islice(items, MAX_ITEMS + 1))
    return ", ".join([*map(show, first[:MAX_ITEMS]), *["..."] * (len(first) > MAX_ITEMS)])


def _container_preview(value: Any, depth: int) -> str:
    def show(item: Any) -> str:
        return _short(_preview(item, depth + 1))

    if _is(value, dict):
        return "{" + _joined(dict.items(value), lambda pair: f"{show(pair[0])}: {show(pair[1])}") + "}"
    for base, brackets in _BRACKETS.items():
        if _is(value, base):
            return brackets[0] + _joined(base.__iter__(value), show) + brackets[1]
    public = (pair for pair in _attributes(value).items() if type(pair[0]) is str and not pair[0].startswith("_"))
    fields = _joined(public, lambda pair: f"{pair[0]}={show(pair[1])}")
    return f"{_type_name(type(value))}({fields})" if fields else f"<{_type_name(type(value))}>"


def _attributes(value: Any) -> dict[Any, Any]:
    """Those of a library's object say little about it."""
    if library_of(getattr(sys.modules.get(_package(value)), "__file__", None) or ""):
        return {}
    for base in vars(type)["__mro__"].__get__(type(value)):
        slot = vars(type)["__dict__"].__get__(base).get("__dict__")
        if type(slot) is types.GetSetDescriptorType and type(found := slot.__get__(value)) is dict:
            return found
    return {}


def _array_preview(value: Any, depth: int) -> str:
    kind = _type_name(type(value))
    if kind in ("DataFrame", "Table"):
        names = value.column_names if kind == "Table" else value.columns
        return "columns: " + ", ".join(_preview(name, MAX_DEPTH) for name in itertools.islice(names, 40))
    if kind in ("ndarray", "Series"):
        head = value.flat[: MAX_ITEMS + 1].tolist() if kind == "ndarray" else value.head(MAX_ITEMS + 1).to_list()
        return f"{value.dtype} {_preview(head, depth)}"
    if kind == "Timestamp" or (_package(value) == "numpy" and getattr(value, "shape", None) == () and kind != "void"):
        return str(value)
    return f"<{kind}>"
