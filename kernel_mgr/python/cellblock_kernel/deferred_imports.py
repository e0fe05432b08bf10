"""Modules that IPython and ipykernel import and a cell seldom needs. In a cold start, each runs at its first use.

importlib's LazyLoader does not serve: an import statement, or a look at `__file__`, is a use to it.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import sys
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any

# With the functions that others import by name. To import any other name is a use, so another version of a library
# can only be slower. A package comes before its modules. None may replace itself in sys.modules.
_MODULES = {
    "IPython": (),
    "IPython.core.completer": ("provisionalcompleter", "rectify_completions"),
    "ipykernel": ("connect_qtconsole", "get_connection_file", "get_connection_info"),
    "jupyter_client": (),
    "dateutil.parser": ("parse",),
    "urllib.request": ("urlopen", "Request"),
    "tornado.escape": ("_unicode",),
    "psutil": ("Process",),
    "pexpect": (),
    "pydoc": (),
    "stack_data": (),
}
# What a deferred package's `__init__` would have taken from its modules.
_EXPORTS = {
    "IPython": {
        "get_ipython": "core.getipython.get_ipython",
        "InteractiveShell": "core.interactiveshell.InteractiveShell",
        "version_info": "core.release.version_info",
        "__version__": "core.release.version",
    },
    "ipykernel": {name: f"_version.{name}" for name in ("version_info", "__version__")},
    "jupyter_client": {name: f"_version.{name}" for name in ("protocol_version", "version_info", "__version__")},
}
_DUNDERS_OF_CONTENT = frozenset({"__all__", "__dict__", "__doc__", "__version__"})

_lock = threading.RLock()
_running: set[str] = set()
_is_deferring = False
_plain = ModuleType.__getattribute__


class _Deferred(ModuleType):
    """Becomes a plain module once it has run."""

    def __getattribute__(self, name: str) -> Any:
        namespace = _plain(self, "__dict__")
        if source := _EXPORTS.get(namespace["__name__"], {}).get(name):
            module, _, member = source.rpartition(".")
            return getattr(importlib.import_module(f"{namespace['__name__']}.{module}"), member)
        if name in _DUNDERS_OF_CONTENT or not (name in namespace or name.startswith("__")):
            if not (_is_deferring and _import_submodule(namespace, name)):
                _run(self)
        return _plain(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not isinstance(value, ModuleType):  # That is an import of one of its modules.
            _run(self)
        ModuleType.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        _run(self)
        ModuleType.__delattr__(self, name)


def _import_submodule(namespace: dict[str, Any], name: str) -> bool:
    full_name = f"{namespace['__name__']}.{name}"
    if namespace["__name__"] not in _EXPORTS or not name.isidentifier() or not importlib.util.find_spec(full_name):
        return False
    importlib.import_module(full_name)
    return name in namespace


def _run(module: Any) -> None:
    with _lock:
        if not is_deferred(module) or module.__name__ in _running:
            return
        _running.add(module.__name__)
        try:
            module.__spec__.loader.exec_module(module)
            ModuleType.__setattr__(module, "__class__", ModuleType)
        finally:
            _running.discard(module.__name__)


def _forwarder(module: ModuleType, name: str) -> Any:
    def forward(*arguments: Any, **options: Any) -> Any:
        _run(module)
        return getattr(module, name)(*arguments, **options)

    return forward


def _defer(name: str, functions: tuple[str, ...]) -> dict[str, Any]:
    """Returns the module's namespace, or an empty one if it is loaded already or not installed."""
    if name in sys.modules or not (spec := importlib.util.find_spec(name)):
        return {}
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    namespace = vars(module)
    namespace.update({function: _forwarder(module, function) for function in functions})
    module.__class__ = _Deferred
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
    return namespace


def is_deferred(module: object) -> bool:
    return type(module) is _Deferred


@contextlib.contextmanager
def deferring() -> Iterator[None]:
    """Around the kernel's own imports. Whoever imports a name afterwards gets the real thing."""
    global _is_deferring
    _is_deferring = True
    namespaces = {name: _defer(name, functions) for name, functions in _MODULES.items()}
    yield
    _is_deferring = False
    for name, namespace in namespaces.items():
        for function in _MODULES[name] if is_deferred(sys.modules.get(name)) else ():
            del namespace[function]
