"""`import` sees the user's files as they are now, as it would in a new process."""

from __future__ import annotations

import contextlib
import dis
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, FunctionType
from typing import Any

from . import user_site
from .import_hooks import when_imported
from .tracebacks import library_of

_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
# Test runners, and functions that import without an import statement. The last is behind `%run`.
_IMPORTERS = frozenset(
    {"pytest", "unittest", "import_module", "__import__", "run_module", "run_path", "run_line_magic"}
)


@dataclass
class _Source:
    path: str
    version: tuple[int, ...] | None
    imports: set[str]
    outdated: bool = False


def _imported_packages(code: CodeType) -> set[str]:
    """The top-level names that running `code` may import."""
    names = set()
    if _IMPORT_NAME in code.co_code[::2]:
        names = {step.argval.partition(".")[0] for step in dis.get_instructions(code) if step.opcode == _IMPORT_NAME}
    return names.union(*(_imported_packages(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _package(module: str) -> str:
    return module.partition(".")[0]


class _RecordingLoader(SourceFileLoader):
    """Skips cached byte code, which passes for current when a file is rewritten within a second at the same size."""

    sources: dict[str, _Source] = {}

    def get_code(self, fullname: str) -> CodeType:
        version = user_site.file_version(self.path)
        code = self.source_to_code(self.get_data(self.path), self.path)
        self.sources[fullname] = _Source(self.path, version, _imported_packages(code))
        return code


def _record_test_modules(rewrite: Any) -> None:
    """pytest loads these itself, and its cache has the same flaw as Python's."""
    execute = rewrite.AssertionRewritingHook.exec_module

    def exec_module(self: Any, module: Any) -> None:
        __tracebackhide__ = True
        if not library_of(path := module.__spec__.origin):
            with contextlib.suppress(SyntaxError, ValueError):  # pytest reports it.
                _RecordingLoader(module.__name__, path).get_code(module.__name__)
        execute(self, module)

    rewrite.AssertionRewritingHook.exec_module = exec_module
    rewrite._read_pyc = lambda *_: None


class _Finder:
    """Stands before Python's search of sys.path and does that search itself."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is None:
            user_site.refresh()
            forget_listings()
            spec = PathFinder.find_spec(name, path, target)
        if spec is not None and spec.origin:
            user_site.note_import(name, spec.origin)
        if spec is not None and type(spec.loader) is SourceFileLoader and not library_of(spec.loader.path):
            spec.loader = _RecordingLoader(name, spec.loader.path)
        return spec


def forget_listings() -> None:
    """Python trusts a folder's listing while its time is unchanged, and never looks again for a missing folder."""
    for folder, finder in list(sys.path_importer_cache.items()):
        if not folder.startswith((sys.prefix + "/lib", sys.base_prefix + "/lib")):
            if finder is None:
                sys.path_importer_cache.pop(folder, None)
            elif hasattr(finder, "invalidate_caches"):
                finder.invalidate_caches()


class FreshImports:
    def __init__(self) -> None:
        self._sources = _RecordingLoader.sources
        # The user's packages that bear the name of a loaded library, which the kernel itself may need.
        self._namesakes: dict[str, dict[str, Any]] = {}
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)  # type: ignore[arg-type]
        when_imported("_pytest.assertion.rewrite", _record_test_modules)

    def around(self, statement: CodeType, namespace: dict[str, Any]) -> contextlib.AbstractContextManager[None]:
        packages = _imported_packages(statement)
        if packages or (self._sources and self._imports_indirectly(statement, namespace)):
            return self._importing(packages)
        return contextlib.nullcontext()

    def _imports_indirectly(self, statement: CodeType, namespace: dict[str, Any]) -> bool:
        """Whether the statement, or a function of the cells that it names, may import a module of the user's."""
        if "reload" in statement.co_names:  # That needs the old module in its place.
            return False
        named = map(namespace.get, statement.co_names)
        codes = [value.__code__ for value in named if type(value) is FunctionType and value.__globals__ is namespace]
        return any(
            not _IMPORTERS.isdisjoint(code.co_names) or not _imported_packages(code).isdisjoint(self._sources)
            for code in (statement, *codes)
        )

    @contextlib.contextmanager
    def _importing(self, packages: set[str]) -> Iterator[None]:
        hidden = {name: _take_package(name) for name in packages if self._hides_library(name)}
        for name in hidden:
            sys.modules.update(self._namesakes.get(name) or ())
        self._mark_outdated()
        outdated = [name for name, source in self._sources.items() if source.outdated and name in sys.modules]
        set_aside = {name: sys.modules.pop(name) for name in outdated}
        try:
            yield
        finally:
            # What was not imported anew stays loaded, for pickle and importlib.reload.
            for name, module in set_aside.items():
                sys.modules.setdefault(name, module)
            for name, library in hidden.items():
                self._namesakes[name] = _take_package(name)
                sys.modules.update(library)

    def _hides_library(self, name: str) -> bool:
        file = getattr(sys.modules.get(name), "__file__", None)
        if not file or not library_of(file) or getattr(sys.modules[name].__spec__, "origin", None) == "frozen":
            return False
        return os.path.isfile(f"{name}.py") or os.path.isfile(f"{name}/__init__.py")

    def _mark_outdated(self) -> None:
        """A package is outdated if one of its files has changed, or if it imports a package that is."""
        changed = {
            _package(name)
            for name, source in self._sources.items()
            if not source.outdated and user_site.file_version(source.path) != source.version
        }
        while changed:
            for name, source in self._sources.items():
                source.outdated |= _package(name) in changed
            changed = {
                _package(name)
                for name, source in self._sources.items()
                if not source.outdated and source.imports & changed
            }


def _take_package(package: str) -> dict[str, Any]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _package(name) == package}
