"""Tells `inspect` which cell defined a class. It would look in `__main__`'s file, and there is none."""

from __future__ import annotations

import inspect
import types
import weakref
from collections.abc import Hashable
from typing import Any

_files: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()


def install() -> None:
    usual = inspect.getfile

    def getfile(object: Any) -> str:
        is_from_a_cell = isinstance(object, type) and object.__module__ == "__main__"
        return (is_from_a_cell and _file_of(object)) or usual(object)

    inspect.getfile = getfile


def note(statement: types.CodeType, scope: Any) -> None:
    """After a statement has run, remembers the classes whose bodies it holds."""
    for body in statement.co_consts:
        if type(body) is not types.CodeType:
            continue
        if body.co_name.startswith("<generic parameters"):
            note(body, scope)
        elif issubclass(type(kind := scope.get(body.co_name)), type) and _is_hashable(kind):
            _files.setdefault(kind, body.co_filename)
            note(body, vars(kind))


def _is_hashable(kind: type) -> bool:
    """A metaclass with `__eq__` makes its classes not so."""
    return isinstance(kind, Hashable)


def _file_of(kind: type) -> str | None:
    """A class that a function made, or that came back from a save, is found by its methods."""
    if _is_hashable(kind) and kind in _files:
        return _files[kind]
    methods = [member for member in vars(kind).values() if type(member) is types.FunctionType]
    files = (method.__code__.co_filename for method in methods if method.__globals__.get("__name__") == "__main__")
    return next((file for file in files if file != "<string>"), None)  # A dataclass's generated methods.
