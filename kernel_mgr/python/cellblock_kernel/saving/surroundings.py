"""What cells change outside the namespace."""

from __future__ import annotations

import contextlib
import importlib
import linecache
import os
import random
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import environment, user_site

MAX_SOURCE_CHARACTERS = 4 * 2**20

_modules: dict[str, Any] = sys.modules


class Part(NamedTuple):
    """`read` gives None when there is nothing to save."""

    read: Callable[[], Any]
    write: Callable[[Any], object]


class Surroundings:
    """Made before the first cell. Only what has changed since is saved, so a new sandbox's own settings hold."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.given_env = dict(os.environ)
        self._given_path = sys.path[:]
        # Imports depend on these, so they are loaded before the variables.
        self.early = {
            "os.environ": Part(self._read_env, environment.update),
            "os.getcwd()": Part(os.getcwd, os.chdir),
            "sys.path": Part(lambda: (self._given_path, sys.path[:]), _write_path),
            "the cells' source": Part(self._read_cells, self._write_cells),
        }
        # Imports and unpickling may change these, so they are loaded last.
        self.late = {
            "imported submodules": Part(self._read_submodules, _import_all),
            "matplotlib.rcParams": Part(_read_plot_style, lambda style: _import("matplotlib").rcParams.update(style)),
            "pandas.options": Part(_read_pandas_options, _write_pandas_options),
            "numpy print options": _of_library("numpy", "get_printoptions", _write_print_options),
            "numpy.seterr": _of_library("numpy", "geterr", lambda numpy, how: numpy.seterr(**how)),
            "decimal context": _of_library("decimal", "getcontext", lambda decimal, saved: decimal.setcontext(saved)),
            "numpy.random": _of_library("numpy.random", "get_state", lambda module, state: module.set_state(state)),
            "torch.random": _of_library("torch", "get_rng_state", lambda torch, state: torch.set_rng_state(state)),
            "random": Part(random.getstate, random.setstate),
            "sys.getrecursionlimit()": Part(sys.getrecursionlimit, sys.setrecursionlimit),
            "warnings.filters": Part(lambda: list(warnings.filters), _write_filters),
        }

    def _read_env(self) -> dict[str, str | None]:
        names = sorted({*os.environ, *self.given_env})
        return {name: os.environ.get(name) for name in names if os.environ.get(name) != self.given_env.get(name)}

    def _read_cells(self) -> dict[str, Any]:
        shell, room, sources = self._shell, MAX_SOURCE_CHARACTERS, {}
        for file, label in reversed(shell._cell_labels.items()):
            entry: Any = linecache.cache.get(file, ())
            if len(entry) == 4 and (room := room - entry[0]) >= 0:
                sources[file] = (label, (entry[0], None, *entry[2:]))  # With a time, linecache looks for the file.
        history = shell.history_manager
        inputs = (history.input_hist_parsed, history.input_hist_raw)
        return {
            "count": shell.execution_count,
            "future_flags": shell.compile.flags,
            "sources": dict(reversed(sources.items())),
            "inputs": [_newest(cells) for cells in inputs],
        }

    def _write_cells(self, saved: dict[str, Any]) -> None:
        shell = self._shell
        shell.execution_count, shell.compile.flags = saved["count"], saved["future_flags"]
        for file, (label, entry) in saved["sources"].items():
            shell._cell_labels[file], linecache.cache[file] = label, entry
        shell.history_manager.input_hist_parsed[:], shell.history_manager.input_hist_raw[:] = saved["inputs"]

    def _read_submodules(self) -> list[str]:
        """`import a.b` binds only `a`."""
        values = list(self._shell.user_ns.values())
        prefixes = tuple(f"{value.__name__}." for value in values if issubclass(type(value), types.ModuleType))
        return [name for name in list(_modules) if name.startswith(prefixes) and "._" not in name]


def _newest(cells: list[str]) -> list[str]:
    room = MAX_SOURCE_CHARACTERS
    return [cell if (room := room - len(cell)) >= 0 else "" for cell in reversed(cells)][::-1]


def _import(name: str) -> Any:
    return importlib.import_module(name)


def _import_all(names: list[str]) -> None:
    for name in names:
        if name not in _modules and name.partition(".")[0] in _modules:
            # Packages list names that only they can make, and old ones that warn.
            with contextlib.suppress(ImportError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                _import(name)


def _of_library(name: str, getter: str, write: Callable[[Any, Any], object]) -> Part:
    return Part(lambda: getattr(_modules.get(name), getter, lambda: None)(), lambda saved: write(_import(name), saved))


def _write_print_options(numpy: Any, options: dict[str, Any]) -> None:
    if options != numpy.get_printoptions():
        numpy.set_printoptions(**options)


def _write_path(saved: tuple[list[str], list[str]]) -> None:
    given, path = saved
    kept = [entry for entry in path if entry in sys.path or entry not in given]
    sys.path[:] = kept + [entry for entry in sys.path if entry not in kept and entry not in given]
    user_site.refresh()


def _read_plot_style() -> dict[str, Any] | None:
    if (matplotlib := _modules.get("matplotlib")) is None:
        return None
    original = dict(dict.items(matplotlib.rcParamsOrig))
    style = {key: value for key, value in dict.items(matplotlib.rcParams) if value != original.get(key)}
    return {key: value for key, value in style.items() if not key.startswith("backend")} or None


def _read_pandas_options() -> dict[str, Any] | None:
    if (config := _modules.get("pandas._config.config")) is None:
        return None
    changed = {}
    for key, option in config._registered_options.items():
        holder, last = config._get_root(key)
        if holder[last] is not option.defval and holder[last] != option.defval:
            changed[key] = holder[last]
    return changed or None


def _write_pandas_options(options: dict[str, Any]) -> None:
    for key, value in options.items():
        _import("pandas").set_option(key, value)


def _write_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters  # type: ignore[index]
