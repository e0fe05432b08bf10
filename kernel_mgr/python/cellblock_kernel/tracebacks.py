"""Exceptions as plain text of bounded size that shows the user's frames."""

from __future__ import annotations

import itertools
import os
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from .limits import Limits

MAX_FRAMES = 60
MAX_NAME_CHARACTERS = 200

_PACKAGE = os.path.dirname(__file__)
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_INSTALLED = re.compile(r"/(?:site|dist)-packages/([^/.]+)")
_MACHINERY = frozenset({"cellblock_kernel", "IPython", "ipykernel", "decorator", "importlib"})
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# A run of frames that is left out goes through the traceback module as a frame in a file of this name.
_GAP = "<cellblock gap>"
_GAP_LINE = re.compile(rf'File "{_GAP}", line \d+, in (.*)')
_FILE = re.compile(r'(?<=File ")[^"\n]+(?=", line )')


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text)


def library_of(filename: str) -> str | None:
    """The package that a file belongs to, or None if it is the user's."""
    if filename.startswith(_PACKAGE):
        return "cellblock_kernel"
    if installed := _INSTALLED.search(filename):
        return installed[1]
    if filename.startswith(_STANDARD_LIBRARY):
        return re.split(r"[/.]", filename[len(_STANDARD_LIBRARY) + 1 :])[0]
    if filename.startswith("<frozen "):
        return re.split(r"[.>]", filename[len("<frozen ") :])[0]
    if filename.endswith((".pyx", ".pxi", ".pxd")):
        return filename.partition("/")[0]
    return None


def describe(error: BaseException, cell_labels: dict[str, str], limits: Limits) -> dict[str, Any]:
    """The content of an `error` message. `cell_labels` gives cells readable names in place of their file names."""
    name = type(error).__name__[:MAX_NAME_CHARACTERS]
    try:
        value = str(error)
    except BaseException:
        value = "<the exception's str() failed>"
    if isinstance(error, SyntaxError) and error.filename in cell_labels:
        value = value.replace(os.path.basename(error.filename or ""), cell_labels[error.filename or ""])
    try:
        text = _FILE.sub(lambda file: cell_labels.get(file[0], file[0]), _format(error, limits))
    except BaseException:
        text = f"{name}: {value}"
    return {"ename": name, "evalue": limits.clip(value), "traceback": [limits.clip(text)]}


def remember_for_debugger(error: BaseException) -> None:
    """Sets what `%debug` and `pdb.pm()` look at, starting from the user's first frame."""
    first = error.__traceback__
    while first is not None and library_of(first.tb_frame.f_code.co_filename):
        first = first.tb_next
    BaseException.with_traceback(error, first)  # A frozen dataclass refuses assignments.
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, first
    sys.last_exc = error  # type: ignore[attr-defined]


def _format(error: BaseException, limits: Limits) -> str:
    summary = traceback.TracebackException(type(error), error, error.__traceback__, lookup_lines=False)
    pending: list[Any] = [summary]
    while pending:
        link = pending.pop()
        link.stack[:] = _shortened(list(_users_frames(link.stack)))
        pending += filter(None, [link.__cause__, link.__context__, *(getattr(link, "exceptions", None) or ())])
    return _GAP_LINE.sub(r"[\1]", "".join(map(limits.clip, summary.format()))).rstrip("\n")


def _users_frames(stack: list[traceback.FrameSummary]) -> Iterator[traceback.FrameSummary]:
    for is_users, group in itertools.groupby(stack, lambda frame: library_of(frame.filename) is None):
        if is_users:
            yield from group
        elif names := [name for frame in group if (name := library_of(frame.filename)) not in _MACHINERY]:
            yield _gap(len(names), "in " + ", ".join(map(str, dict.fromkeys(names))))


def _shortened(frames: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    if len(frames) <= MAX_FRAMES:
        return frames
    half = MAX_FRAMES // 2
    return [*frames[:half], _gap(len(frames) - MAX_FRAMES, "left out"), *frames[-half:]]


def _gap(count: int, where: str) -> traceback.FrameSummary:
    return traceback.FrameSummary(_GAP, 1, f"{count} frame{'s' * (count != 1)} {where}", line="")
