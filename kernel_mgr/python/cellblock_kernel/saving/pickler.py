"""The pickler: cloudpickle, but for the objects that it would refuse or quietly change."""

from __future__ import annotations

import builtins
import functools
import gc
import importlib
import operator
import pickle
import sys
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

from ..tracebacks import library_of
from . import arrays, definitions, files
from .losses import Unsavable
from .stream import Writer

try:
    from cloudpickle import CloudPickler as _Base
except ImportError:
    _Base = pickle.Pickler

_modules: dict[str, Any] = sys.modules
_CACHED_FUNCTION = type(functools.lru_cache(len))


def _refuse(reason: str) -> Callable[[Any], Any]:
    def refuse(_value: Any) -> Any:
        raise Unsavable(reason)

    return refuse


def _view_of(method: str) -> Callable[[Any], Any]:
    return lambda view: (operator.methodcaller(method), (gc.get_referents(view)[0],))


_REDUCERS: dict[Any, Callable[[Any], Any]] = {
    types.CodeType: definitions.reduce_code,
    types.CellType: definitions.reduce_cell,
    functools.cached_property: definitions.reduce_cached_property,
    typing.NewType: lambda new: (typing.NewType, (new.__name__, new.__supertype__), vars(new)),
    getattr(typing, "TypeAliasType", None): definitions.reduce_type_alias,
    types.GeneratorType: _refuse("a generator cannot be saved"),
    memoryview: _refuse("a memoryview would come back as a copy"),
    weakref.WeakKeyDictionary: lambda weak: (type(weak), (), None, None, iter(list(weak.items()))),
    weakref.WeakValueDictionary: lambda weak: (type(weak), (), None, None, iter(list(weak.items()))),
    **{type(getattr({}, method)()): _view_of(method) for method in ("keys", "values", "items")},
    **dict.fromkeys(files.TYPES, files.reduce_file),
}


def live_objects() -> list[Any]:
    """What every kernel has its own of. A reference to one comes back as a reference to the new kernel's."""
    return [vars(_modules["__main__"]), vars(builtins), sys.path, sys.modules, sys.stdin, sys.stdout, sys.stderr]


def _live_object(number: int) -> Any:
    return live_objects()[number]


def _constant(module: str, name: str, kind: str) -> Any:
    """The type goes by name, since a module may hide a class behind its only instance, as pytz does UTC."""
    value = getattr(importlib.import_module(module), name, None)
    if type(value).__name__ != kind:
        raise Unsavable(f"it belonged to the module {module}, as {name}")
    return value


class Pickler(_Base):  # type: ignore[misc]
    """Its pickles share one memo, so they must be loaded in order by one unpickler. The first is the prologue."""

    def __init__(self, writer: Writer, check: Callable[[], None]) -> None:
        super().__init__(writer, protocol=5, buffer_callback=writer.keeps_in_band)
        self.arrays = arrays.Arrays()
        self.packages: set[str] = set()
        self._check = check
        self._namespace = live_objects()[0]
        self._kinds: dict[int, tuple[type, dict[int, str], Any]] = {}
        self._constants: dict[str, dict[int, str]] = {}
        # A `persistent_id` hook would do the same, at the cost of a call for each object.
        live = {id(value): (number, value) for number, value in reversed(list(enumerate(live_objects())))}
        self.memo = {key: (place, value) for place, (key, (_, value)) in enumerate(live.items())}
        call = pickle.GLOBAL + f"{__name__}\n{_live_object.__name__}\n".encode() + pickle.BININT1
        steps = (call + bytes([number]) + pickle.TUPLE1 + pickle.REDUCE + pickle.MEMOIZE for number, _ in live.values())
        writer.write(b"".join(steps) + pickle.STOP)

    def reducer_override(self, value: Any) -> Any:
        self._check()
        kind = type(value)
        if id(kind) not in self._kinds:
            self._kinds[id(kind)] = (kind, self._constants_of(kind.__module__), self._reducer_for(kind))
        _, constants, reduce = self._kinds[id(kind)]
        if reduce is Pickler._reduce_module or reduce is Pickler._reduce_definition:
            return reduce(self, value)
        if name := constants.get(id(value)):
            return _constant, (kind.__module__, name, kind.__name__)
        return (reduce and reduce(value)) or NotImplemented

    def _reducer_for(self, kind: type) -> Any:
        """The pickler's own methods are unbound, since a cycle would keep the user's objects after a save."""
        if issubclass(kind, types.ModuleType):
            return Pickler._reduce_module
        if issubclass(kind, type) or kind in (types.FunctionType, _CACHED_FUNCTION):
            return Pickler._reduce_definition
        if "numpy" in _modules and issubclass(kind, _modules["numpy"].ndarray):
            return self.arrays.reduce
        if any(str(base.__module__).partition(".")[0] == "pandas" for base in kind.__mro__):
            return arrays.reduce_pandas
        return _REDUCERS.get(kind)

    def _reduce_module(self, module: types.ModuleType) -> Any:
        if _modules.get(module.__name__) is not module:
            return NotImplemented
        self._note_package(module.__name__)
        return importlib.import_module, (module.__name__,)

    def _reduce_definition(self, value: Any) -> Any:
        if definitions.is_importable(value):
            self._note_package(value.__module__)
            return NotImplemented
        if type(value) is _CACHED_FUNCTION:
            return definitions.reduce_cached_function(value)
        if type(value) is types.FunctionType and (reduction := definitions.reduce_function(value, self._namespace)):
            return reduction
        if _Base is pickle.Pickler:
            raise Unsavable(f"saving {value.__name__} needs the cloudpickle package, which {sys.executable} lacks")
        by_value = super().reducer_override(value)
        is_new_class = isinstance(value, type) and by_value is not NotImplemented and len(by_value) == 6
        return definitions.amend_class(value, by_value) if is_new_class else by_value

    def _note_package(self, module: str) -> None:
        self.packages.add(module.partition(".")[0])

    def _constants_of(self, name: Any) -> dict[int, str]:
        """A library's own instances, such as `os.environ` and `dataclasses.MISSING`, are known by their identity."""
        if type(name) is not str:
            return {}
        if name not in self._constants:
            members = getattr(_modules.get(name), "__dict__", {})
            is_library = name != "__main__" and library_of(members.get("__file__") or "")
            self._constants[name] = {id(value): key for key, value in list(members.items())} if is_library else {}
        return self._constants[name]
