"""A profile's list of the modules that the user's code may import. It gives clear errors; it is not a boundary."""

from __future__ import annotations

import ast
import builtins
import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from .tracebacks import library_of

_ALWAYS = ("__future__", "__main__", "cellblock_kernel")

_allowed: list[str] | None = None
_import = builtins.__import__
_import_module = importlib.import_module


def enforce(modules: Sequence[str] | None) -> None:
    """Each name allows its submodules too. None leaves things as they are."""
    global _allowed
    if modules is not None:
        _allowed = sorted(modules)
        builtins.__import__ = _checked_import
        importlib.import_module = _checked_import_module


def first_refusal(statements: list[ast.stmt]) -> ImportError | None:
    """Checks a cell's unconditional imports before any of it runs."""
    if _allowed is None:
        return None
    for statement in statements:
        if isinstance(statement, ast.Import):
            refusals = [_refusal(alias.name) for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and not statement.level:
            refusals = [_refusal(statement.module or "", [alias.name for alias in statement.names])]
        else:
            continue
        if refusal := next(filter(None, refusals), None):
            return ImportError(f"line {statement.lineno}: {refusal} Nothing was run.", name=refusal.name)
    return None


def _is_allowed(module: str) -> bool:
    return any(module == name or module.startswith(name + ".") for name in (*_ALWAYS, *(_allowed or ())))


def _is_users(module: str) -> bool:
    package = module.partition(".")[0]
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return False
    if spec is None or spec.origin is None:
        return os.path.isdir(package)
    return spec.has_location and not library_of(spec.origin)


def _refusal(module: str, members: Sequence[str] = ()) -> ImportError | None:
    if _is_allowed(module) or (members and all(_is_allowed(f"{module}.{name}") for name in members)):
        return None
    if _is_users(module):
        return None
    allowed = ", ".join(_allowed or ["nothing"])
    return ImportError(
        f"this sandbox's profile does not allow importing '{module}'. It allows: {allowed}.", name=module
    )


def _check(caller: FrameType, module: str, members: Sequence[str] = ()) -> None:
    file = caller.f_code.co_filename
    if not library_of(file) and (file[0] != "<" or caller.f_globals.get("__name__") == "__main__"):
        if refusal := _refusal(module, members):
            raise refusal


def _checked_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    # C code, such as time.strptime, imports from the caller's frame too. It alone passes an empty list.
    if level == 0 and fromlist != []:
        _check(sys._getframe(1), name, fromlist or ())
    return _import(name, globals, locals, fromlist, level)


def _checked_import_module(name: str, package: str | None = None) -> Any:
    if not name.startswith("."):
        _check(sys._getframe(1), name)
    return _import_module(name, package)
