"""multiprocessing's `spawn` and `forkserver` for functions that were defined in cells.

Such a child would run the main script to find its function. Here it loads a save instead, of the cells' definitions and
of the globals that their code mentions. No statement of the user's runs a second time.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import gc
import hashlib
import io
import mmap
import os
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from .call import memory_file
from .import_hooks import when_imported

# Code that mentions one of these can reach any global.
_REACH_ALL = frozenset({"globals", "eval", "exec", "__main__"})
# A child gets its folder and path from multiprocessing, and every other setting afresh.
_NO_SETTINGS: Any = types.SimpleNamespace(early={}, late={})

_IN_CHILD = """\
import os, sys
sys.path.insert(0, package)
from cellblock_kernel import spawn
from cellblock_kernel.saving import namespace
sys.path[:] = path
os.chdir(folder)
spawn.load(descriptor.detach(), *details)
"""


class _Save(NamedTuple):
    file: io.FileIO
    hashes: list[str]
    spans: list[tuple[int, int]]


# A pool's workers all map one copy.
_latest: list[_Save] = []


def install(shell: Any) -> None:
    _adjust_multiprocessing(shell.user_ns, shell.user_ns_hidden)
    # The threads that Python warns of are the kernel's own, and a child does not use them.
    warnings.filterwarnings("ignore", r"This process .* is multi-threaded", DeprecationWarning)


def release() -> None:
    """The children that have mapped the save keep it."""
    _latest.clear()


def _adjust_multiprocessing(namespace: dict[str, Any], hidden: dict[str, Any]) -> None:
    when_imported("multiprocessing.spawn", functools.partial(_adjust_preparation, namespace, hidden))
    when_imported("multiprocessing", _allow_choosing_again)


def _allow_choosing_again(multiprocessing: Any) -> None:
    """A process may choose its start method once, and an earlier call may have used that up."""
    choose = multiprocessing.set_start_method
    multiprocessing.set_start_method = functools.wraps(choose)(lambda method, force=False: choose(method, force=True))


def _adjust_preparation(namespace: dict[str, Any], hidden: dict[str, Any], spawn: Any) -> None:
    prepare = spawn.get_preparation_data

    @functools.wraps(prepare)
    def get_preparation_data(name: str) -> dict[str, Any]:
        data = prepare(name)
        if vars(sys.modules["__main__"]) is namespace:
            data.pop("init_main_from_name", None)
            data.pop("init_main_from_path", None)
            if name != "ignore":  # That is the fork server itself, which outlives these values.
                data["cellblock"] = _Parcel(namespace, hidden, data)
        return data

    spawn.get_preparation_data = get_preparation_data


class _Parcel:
    """Fills `__main__` in the process that unpickles it."""

    def __init__(self, namespace: dict[str, Any], hidden: dict[str, Any], data: dict[str, Any]) -> None:
        from .saving.namespace import Contents

        mentioned = _mentioned_names(namespace)
        values = _needed(namespace, hidden, mentioned)
        lost = {name: "it is a file open for writing" for name, value in values.items() if _would_overwrite(value)}
        values = {name: value for name, value in values.items() if name not in lost}
        values["__name__"] = "__main__"  # A save is never empty.
        contents = Contents(types.SimpleNamespace(user_ns=values, user_ns_hidden={}), _NO_SETTINGS)
        self._save = _store(contents.to_blobs(lambda: None))
        lost.update((loss.name, loss.reason) for loss in contents.lost)
        # `import a.b` binds only `a`.
        submodules = [name for name in list(sys.modules) if "." in name and mentioned.issuperset(name.split("."))]
        self._arguments = {
            "package": os.path.dirname(os.path.dirname(__file__)),
            "path": data["sys_path"],
            "folder": data["dir"],
            "details": (self._save.hashes, self._save.spans, submodules, lost, namespace.get("__file__")),
        }

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.reduction import DupFd

        return exec, (_IN_CHILD, {**self._arguments, "descriptor": DupFd(self._save.file.fileno())})


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _mentioned_names(namespace: dict[str, Any]) -> set[str]:
    """By any function of the cells, be it a method, a closure or an entry in a table."""
    functions = [holder for holder in gc.get_referrers(namespace) if type(holder) is types.FunctionType]
    return {name for function in functions for name in _names_in(function.__code__)}


def _needed(namespace: dict[str, Any], hidden: dict[str, Any], mentioned: set[str]) -> dict[str, Any]:
    wants_all = not _REACH_ALL.isdisjoint(mentioned)
    return {
        name: value
        for name, value in list(namespace.items())
        if name not in hidden or hidden[name] is not value
        if wants_all or name in mentioned or _is_definition(value)
    }


def _is_definition(value: Any) -> bool:
    """What pickle sends as no more than its name in `__main__`."""
    try:
        return callable(value) and value.__module__ == "__main__" and isinstance(value.__qualname__, str)
    except Exception:
        return False


def _would_overwrite(value: Any) -> bool:
    """Each child would open it again at the same position."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)
    return type(value) in kinds and not value.closed and value.writable() and "a" not in getattr(value, "mode", "")


def _store(blobs: list[list[memoryview]]) -> _Save:
    hashes = []
    for parts in blobs:
        digest = hashlib.sha256()
        for part in parts:
            digest.update(part)
        hashes.append(digest.hexdigest())
    for save in _latest[:]:
        if save.hashes == hashes:
            return save
    release()
    file, spans = io.FileIO(memory_file(""), "r+"), []
    with open(file.fileno(), "wb", closefd=False) as writer:
        for parts in blobs:
            writer.write(bytes(-writer.tell() % mmap.PAGESIZE))  # Arrays stay aligned.
            start = writer.tell()
            writer.writelines(parts)
            spans.append((start, writer.tell()))
    _latest.append(save := _Save(file, hashes, spans))
    return save


class _Builtins(dict[str, Any]):
    """Where a function looks for a global that is not there, and so the place to say why."""

    def __init__(self, lost: dict[str, str]) -> None:
        super().__init__((name, value) for name, value in vars(builtins).items() if name not in lost)
        self.lost = lost

    def stand_in(self, name: str) -> type:
        """For pickle. A pool's worker that cannot even read its task dies, and the pool then waits for ever."""
        if name not in self.lost:
            raise AttributeError(f"module '__main__' has no attribute '{name}'")
        return type(name, (), {"__new__": lambda *_arguments, **_options: self[name]})

    def __missing__(self, name: str) -> NoReturn:
        if name not in self.lost:
            raise KeyError(name)
        raise NameError(
            f"the global '{name}' could not be copied to this process ({self.lost[name]}). "
            "Make it in the worker, as in a pool's initializer, or pass it as an argument."
        )


def load(
    fd: int, hashes: list[str], spans: list[tuple[int, int]], submodules: list[str], lost: dict[str, str], file: Any
) -> None:
    """In the child."""
    from .saving.namespace import Loading

    for stream in (sys.stdout, sys.stderr):  # As in a forked child, so that workers' lines stay whole.
        stream.reconfigure(write_through=False, line_buffering=True)  # type: ignore[attr-defined]
    whole = memoryview(mmap.mmap(fd, 0, access=mmap.ACCESS_COPY))
    os.close(fd)
    namespace = vars(sys.modules["__main__"])
    for name in [name for name in namespace if not name.startswith("__")]:  # multiprocessing's own.
        del namespace[name]
    namespace["__file__"] = file
    shell = types.SimpleNamespace(user_ns=namespace, user_ns_hidden={})
    loading = Loading([whole[start:end] for start, end in spans], hashes)
    if lost:  # Only then, since it slows every look-up of a global.
        namespace["__builtins__"] = explainer = _Builtins(lost)
        namespace["__getattr__"] = explainer.stand_in
    for loss in loading.into(shell, _NO_SETTINGS):
        lost[loss.name] = loss.reason
        print(f"The global '{loss.name}' could not be copied to this process ({loss.reason}).", file=sys.stderr)
    for name in submodules:
        if name not in sys.modules and name.partition(".")[0] in sys.modules:
            with contextlib.suppress(ImportError):  # It is an alias that its package makes on demand.
                __import__(name)
    _adjust_multiprocessing(namespace, {})
