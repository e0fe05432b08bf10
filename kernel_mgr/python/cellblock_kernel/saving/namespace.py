"""A namespace as blobs, and back. The last blob is the head, which says what the others are."""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import platform
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from . import stream
from .losses import Loss, Unsavable, reason_of, type_name
from .pickler import Pickler
from .salvage import Salvager
from .surroundings import Part, Surroundings

FORMAT = 1
# Deep enough for a linked list of two thousand objects, and well within the C stack.
RECURSION_LIMIT = 8000
MANY_ITEMS = 10_000
# Buffers beyond this are not read at a load, so only their size is checked.
MAX_VERIFIED_BYTES = 16 * 2**20

_KERNELS_OWN = frozenset({"__builtins__", "__builtin__", "__file__", "__warningregistry__"})
_SETTING = "setting"


class Entry(NamedTuple):
    name: str
    value: Any
    is_variable: bool = True

    def loss(self, reason: str) -> Loss:
        return Loss(self.name, type_name(self.value) if self.is_variable else _SETTING, reason)


class Contents:
    """What a kernel holds."""

    def __init__(self, shell: Any, surroundings: Surroundings) -> None:
        self.lost: list[Loss] = []
        hidden = shell.user_ns_hidden
        variables = [
            Entry(name, value)
            for name, value in list(shell.user_ns.items())
            if type(name) is str and name not in _KERNELS_OWN
            if name not in hidden or hidden[name] is not value or name == "_"
        ]
        self._order = [entry.name for entry in variables]
        self._has_last_result = "_" in hidden and hidden["_"] is shell.user_ns.get("_")
        self._entries = [*self._read(surroundings.early), *sorted(variables, key=_rank), *self._read(surroundings.late)]

    def _read(self, parts: dict[str, Part]) -> Iterator[Entry]:
        for name, part in parts.items():
            try:
                if (value := part.read()) is not None:
                    yield Entry(name, value, is_variable=False)
            except Exception as error:
                self.lost.append(Loss(name, _SETTING, reason_of(error)))

    def to_blobs(self, check: Callable[[], None]) -> list[list[memoryview]]:
        """Each blob in parts. `check` runs often, and may end this by raising what is no Exception."""
        with _undisturbed():
            while (result := self._dump(check)) is None:
                pass
        writer, pickler = result
        head = {
            "format": FORMAT,
            "versions": {name: _version_of(name) for name in sorted({"Python", *pickler.packages})},
            "entries": [(entry.name, entry.loss("").type, entry.is_variable) for entry in self._entries],
            "order": self._order,
            "has_last_result": self._has_last_result,
            "notes": pickler.arrays.notes(),
            "pieces": writer.pieces,
            "buffers": writer.buffers,
        }
        return [*writer.blobs, [memoryview(pickle.dumps(head, 5))]]

    def _dump(self, check: Callable[[], None]) -> tuple[stream.Writer, Pickler] | None:
        """None if an entry failed, since that spoils the memo. The rest is still tried, to find all such at once."""
        writer = stream.Writer(check)
        pickler = Pickler(writer, check)
        entries, self._entries = self._entries, []
        for entry in entries:
            try:
                pickler.dump(entry.value)
                writer.cut()
                self._entries.append(entry)
            except (Exception, SystemExit) as error:
                if entry.name != "_" or not self._has_last_result:
                    self.lost.append(entry.loss(reason_of(error)))
                pickler = Pickler(writer := stream.Writer(check), check)
        return (writer, pickler) if len(entries) == len(self._entries) else None


def _rank(entry: Entry) -> int:
    """What loading may call comes first. Large values come next: a change before them would renumber their objects."""
    kind = type(entry.value)
    if kind in (int, float, bool, str) or issubclass(kind, (types.ModuleType, types.FunctionType, type)):
        return 0
    has_length = kind in (list, tuple, dict, set) or kind.__module__ in ("pandas", "pandas.core.frame")
    with contextlib.suppress(TypeError):
        if has_length and len(entry.value) >= MANY_ITEMS:
            return 1
    return 2


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(RECURSION_LIMIT)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        sys.setrecursionlimit(limit)


def _version_of(package: str) -> str | None:
    if package == "Python":
        return platform.python_version()
    is_standard = package in getattr(sys, "stdlib_module_names", ())
    version = None if is_standard else getattr(sys.modules.get(package), "__version__", None)
    return version if isinstance(version, str) else None


def _verify(blob: memoryview, name: str) -> None:
    if hashlib.sha256(blob).hexdigest() != name:
        raise Unsavable(f"the save is damaged: its part {name[:12]} has changed on the disk")


class Loading:
    """Raises before it has changed anything if the save is damaged or of a newer format."""

    def __init__(self, blobs: list[memoryview], names: list[str]) -> None:
        _verify(blobs[-1], names[-1])
        self._blobs, self._head = blobs, pickle.loads(blobs[-1])
        if self._head["format"] != FORMAT:
            raise Unsavable(f"the save has format {self._head['format']}, and this version reads format {FORMAT}")
        room, buffers = MAX_VERIFIED_BYTES, set(self._head["buffers"])
        for number in sorted(range(len(blobs) - 1), key=lambda number: len(blobs[number])):
            if number not in buffers or (room := room - len(blobs[number])) >= 0:
                _verify(blobs[number], names[number])

    def into(self, shell: Any, surroundings: Surroundings) -> list[Loss]:
        namespace, before = shell.user_ns, dict(shell.user_ns)
        with _undisturbed():
            try:
                variables, settings, lost = self._load(pickle.Unpickler, namespace, surroundings.early)
            except (Exception, SystemExit):
                _keep_only(namespace, before)
                variables, settings, lost = self._load(Salvager, namespace, surroundings.early)
        for name, part in surroundings.late.items():
            if name in settings:
                _write(name, part, settings[name], lost)
        before.pop("_", None)
        _keep_only(namespace, before | {name: variables[name] for name in self._head["order"] if name in variables})
        if self._head["has_last_result"] and "_" in namespace:
            shell.user_ns_hidden["_"] = shell.displayhook._ = namespace["_"]
        return lost

    def _load(
        self, kind: Any, namespace: dict[str, Any], early: dict[str, Part]
    ) -> tuple[dict[str, Any], dict[str, Any], list[Loss]]:
        """Each variable is set at once, since loading the next may run code that uses it."""
        buffers = [self._blobs[number] for number in self._head["buffers"]]
        unpickler = kind(stream.reader(self._head["pieces"], self._blobs), buffers=buffers)
        unpickler.load()
        variables, settings, lost = {}, {}, []
        for name, type_, is_variable in self._head["entries"]:
            value = unpickler.load()
            if kind is Salvager and (reason := unpickler.failure_of(value)):
                lost.append(Loss(name, type_, reason))
            elif is_variable:
                variables[name] = namespace[name] = value
            elif name in early:
                _write(name, early[name], value, lost)
            else:
                settings[name] = value
        return variables, settings, lost

    def notes(self) -> list[str]:
        changed = [
            f"{name} {saved} (now {now})"
            for name, saved in self._head["versions"].items()
            if saved and (now := _version_of(name)) and now != saved
        ]
        warning = f"The variables were saved with {', '.join(changed)}. Check those that depend on it."
        return [*[warning] * bool(changed), *self._head["notes"]]


def _write(name: str, part: Part, value: Any, lost: list[Loss]) -> None:
    try:
        part.write(value)
    except Exception as error:
        lost.append(Loss(name, _SETTING, reason_of(error)))


def _keep_only(namespace: dict[str, Any], contents: dict[str, Any]) -> None:
    namespace.clear()
    namespace.update(contents)
