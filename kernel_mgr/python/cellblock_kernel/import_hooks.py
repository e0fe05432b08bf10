"""Adjusts a library once it has been imported, without importing it."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

Hook = Callable[[Any], None]


class _Loader:
    def __init__(self, loader: Any, hook: Hook) -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._hook(module)


class _Finder:
    def __init__(self) -> None:
        self.hooks: dict[str, Hook] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Taken out meanwhile, because the search comes through here again.
        hook = self.hooks.pop(name, None)
        if hook is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.hooks[name] = hook
        if spec is not None and name not in sys.modules:
            spec.loader = _Loader(spec.loader, hook)  # type: ignore[assignment]
            return spec
        return None


_finder = _Finder()


def when_imported(name: str, hook: Hook) -> None:
    """Calls `hook` with the module. A module has one hook."""
    if name in sys.modules:
        hook(sys.modules[name])
        return
    _finder.hooks[name] = hook
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
