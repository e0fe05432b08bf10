"""Functions and classes that cells defined, where cloudpickle alone would change their behaviour.

It gives a function a copy of its globals and cells of its own, and runs a class's creation hooks a second time.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib
import marshal
import sys
import types
from collections.abc import Iterator
from importlib.util import MAGIC_NUMBER
from typing import Any

from .losses import Unsavable

Reduction = tuple[Any, ...]

_FUNCTION_FIELDS = (
    *("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__"),
    *("__type_params__", "__annotate__" if sys.version_info >= (3, 14) else "__annotations__"),
)


def is_importable(value: Any) -> bool:
    module = getattr(value, "__module__", None)
    found: Any = sys.modules.get(module) if isinstance(module, str) and module != "__main__" else None
    for part in getattr(value, "__qualname__", "").split("."):
        found = getattr(found, part, None)
    return found is value


def reduce_code(code: types.CodeType) -> Reduction:
    return _load_code, (MAGIC_NUMBER, marshal.dumps(code))


def _load_code(magic: bytes, data: bytes) -> Any:
    if magic != MAGIC_NUMBER:
        raise Unsavable("its code was compiled by another version of Python")
    return marshal.loads(data)


def reduce_cell(cell: Any) -> Reduction:
    try:
        return _make_cell, (), {"cell_contents": cell.cell_contents}, None, None, _set_fields
    except ValueError:
        return _make_cell, ()


def _make_cell() -> Any:
    return types.CellType()


def _set_fields(target: Any, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        setattr(target, name, value)


def reduce_function(function: types.FunctionType, namespace: dict[str, Any]) -> Reduction | None:
    """None if its globals are neither the namespace nor a module's."""
    home: Any = function.__globals__
    if home is not namespace:
        if getattr(sys.modules.get(home.get("__name__")), "__dict__", None) is not home:
            return None
        home = home["__name__"]
    fields = {name: getattr(function, name) for name in _FUNCTION_FIELDS if hasattr(function, name)}
    if fields.get("__annotate__", True) is None:
        fields["__annotations__"] = function.__annotations__
    return _make_function, (function.__code__, home, function.__closure__), fields, None, None, _set_fields


def _make_function(code: types.CodeType, home: Any, closure: Any) -> Any:
    scope = vars(importlib.import_module(home)) if isinstance(home, str) else home
    return types.FunctionType(code, scope, None, None, closure)


def reduce_cached_function(cached: Any) -> Reduction:
    """The cache cannot be read, so it starts empty."""
    fields = {name: value for name, value in vars(cached).items() if name != "cache_parameters"}
    return _make_cached_function, (cached.__wrapped__, cached.cache_parameters()), fields, None, None, _set_fields


def _make_cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def reduce_cached_property(cached: Any) -> Reduction:
    return type(cached), (cached.func,), {name: value for name, value in vars(cached).items() if name != "lock"}


def amend_class(kind: type, reduction: Reduction) -> Reduction:
    """Takes cloudpickle's way to rebuild the class."""
    make, arguments, state, _, _, fill = reduction
    # The last but one is a random id, by which a second attempt at loading would find the first one's class.
    arguments = [*arguments[:-2], None, arguments[-1]]
    members = []
    if issubclass(kind, enum.Enum):
        arguments[3] = {name: member._value_ for name, member in kind.__members__.items()}
        state = ({name: value for name, value in state[0].items() if name not in kind.__members__}, *state[1:])
        members = [(name, dict(vars(member))) for name, member in kind.__members__.items()]
    else:
        needed = ["__module__", "__slots__"]
        if issubclass(kind, tuple):  # Through `NamedTuple`, it would be given no fields.
            arguments[2] = kind.__bases__
            needed.append("__orig_bases__")
        arguments[3] = arguments[3] | {name: vars(kind)[name] for name in needed if name in vars(kind)}
    if vars(kind).get("__annotate_func__"):
        state = (state[0] | {"__annotations__": _lazy_annotations(kind)}, *state[1:])
    skeleton = (make, arguments, type(kind), kind.__bases__, kind.__qualname__)
    return _make_class, skeleton, (fill, state, members), None, None, _fill_class


def _lazy_annotations(kind: type) -> Any:
    """From Python 3.14 a function makes them, which cloudpickle drops. Those that name nothing yet become strings."""
    annotationlib = importlib.import_module("annotationlib")
    try:
        return annotationlib.get_annotations(kind)
    except NameError:
        return annotationlib.get_annotations(kind, format=annotationlib.Format.STRING)


def reduce_type_alias(alias: Any) -> Reduction | None:
    if alias.__module__ not in ("__main__", __name__):
        return None
    return _make_type_alias, (type(alias), alias.__name__, alias.__value__, alias.__type_params__)


def _make_type_alias(kind: Any, name: str, value: Any, parameters: Any) -> Any:
    return kind(name, value, type_params=parameters)


def _make_class(make: Any, arguments: list[Any], metaclass: type, bases: tuple[type, ...], qualname: str) -> Any:
    ancestors = [ancestor for base in bases for ancestor in base.__mro__]
    with _without(ancestors, "__init_subclass__"), _without(metaclass.__mro__, "__prepare__", "__new__", "__init__"):
        kind = make(*arguments)
    type.__setattr__(kind, "__qualname__", qualname)
    return kind


@contextlib.contextmanager
def _without(classes: Any, *hooks: str) -> Iterator[None]:
    """What the user's hooks did when the class was defined is in the save already."""
    own = {id(kind): kind for kind in classes if kind.__module__ == "__main__"}.values()
    taken = [(kind, hook, vars(kind)[hook]) for kind in own for hook in hooks if hook in vars(kind)]
    for kind, hook, _ in taken:
        type.__delattr__(kind, hook)
    try:
        yield
    finally:
        for kind, hook, method in taken:
            type.__setattr__(kind, hook, method)


def _fill_class(kind: Any, contents: tuple[Any, Any, list[tuple[str, dict[str, Any]]]]) -> None:
    fill, state, members = contents
    fill(kind, state)
    for name, fields in members:
        vars(kind[name]).update(fields)
