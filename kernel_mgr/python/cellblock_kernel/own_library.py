"""Gives the kernel its own view of the standard library, so that what the user's code patches is only theirs.

A mock of `time.time` or `open` must neither break the machinery around a cell nor be called by it.
"""

from __future__ import annotations

import builtins
import sys
import types

from .deferred_imports import is_deferred

_MACHINERY = frozenset({"cellblock_kernel", "IPython", "ipykernel", "jupyter_client", "traitlets", "linecache"})
_PATCHED_MODULES = (
    *("ast", "base64", "datetime", "hashlib", "io", "json", "os", "posixpath"),
    *("re", "shutil", "signal", "subprocess", "time", "uuid"),
)
_PATCHED_BUILTINS = ("open", "print")


def _view_of(module: types.ModuleType) -> types.ModuleType:
    """Its functions and classes as they are now. Its data, such as `time.tzname`, stays live."""
    view = types.ModuleType(module.__name__)
    vars(view).update((name, value) for name, value in vars(module).items() if callable(value))
    vars(view)["__getattr__"] = lambda name: getattr(module, name)
    return view


def _with_globals(function: types.FunctionType, **replaced: object) -> types.FunctionType:
    copy = types.FunctionType(function.__code__, function.__globals__ | replaced, None, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def install() -> None:
    """For the modules that are loaded by now."""
    views = {name: _view_of(sys.modules[name]) for name in _PATCHED_MODULES if name in sys.modules}
    vars(views["os"])["path"] = views["posixpath"]
    for key, value in list(vars(views["posixpath"]).items()):
        if type(value) is types.FunctionType and "os" in value.__globals__:  # `exists` calls `os.stat`, and so on.
            vars(views["posixpath"])[key] = _with_globals(value, os=views["os"])
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in _MACHINERY and not is_deferred(module):
            members = vars(module)
            for key, value in list(members.items()):
                if type(value) is types.ModuleType and value.__name__ in views:
                    members[key] = views[value.__name__]
            for key in _PATCHED_BUILTINS:
                members.setdefault(key, getattr(builtins, key))
