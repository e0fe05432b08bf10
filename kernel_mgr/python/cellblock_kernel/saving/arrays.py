"""NumPy arrays and pandas objects, which share memory again exactly where they did."""

from __future__ import annotations

import mmap
import pickle
import sys
from typing import Any

from .stream import LARGE_BYTES

Reduction = tuple[Any, ...]

_modules: dict[str, Any] = sys.modules


class Arrays:
    """Those of one save."""

    def __init__(self) -> None:
        self._owners: dict[int, Any] = {}
        self._copied: list[tuple[str, Any]] = []

    def reduce(self, array: Any) -> Reduction | None:
        """None leaves it to NumPy."""
        numpy, owner = _modules["numpy"], _owner_of(array)
        is_plain = type(array) in (numpy.ndarray, numpy.matrix, numpy.recarray, numpy.memmap)
        if owner is array and is_plain and array.size and _is_contiguous(array):
            self._owners[id(array)] = array
            return _reduce_owner(array)
        if is_plain and array.size and _can_be_viewed(owner, array):
            place = (_address(array) - _address(owner), array.shape, array.strides)
            return _make_view, (owner, type(array), array.dtype, *place, array.flags.writeable)
        if owner is not array and array.size:
            self._copied.append((type(array).__name__, owner))
        return None

    def notes(self) -> list[str]:
        kinds = sorted({kind for kind, owner in self._copied if id(owner) in self._owners})
        return [f"A {kind} that was a view of another array came back as a copy." for kind in kinds]


def _owner_of(array: Any) -> Any:
    """The last array among its bases. `as_strided` puts a plain object between two."""
    owner = link = array
    while link is not None:
        if isinstance(link, _modules["numpy"].ndarray):
            owner, link = link, link.base
        elif type(link) is memoryview:
            link = link.obj
        else:
            link = link.base if type(link).__name__ == "DummyArray" else None
    return owner


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _is_contiguous(array: Any) -> bool:
    return bool(array.flags.c_contiguous or array.flags.f_contiguous)


def _can_be_viewed(owner: Any, view: Any) -> bool:
    if owner is view or not _is_contiguous(owner) or type(owner).__module__.partition(".")[0] != "numpy":
        return False
    if owner.dtype.hasobject or view.dtype.hasobject:
        return bool(owner.dtype.kind == view.dtype.kind == "O")
    return type(owner).__name__ != "MaskedArray"


def _flat(array: Any) -> Any:
    return array.view(_modules["numpy"].ndarray).reshape(-1, order="A")


def _reduce_owner(array: Any) -> Reduction | None:
    order, writable = "C" if array.flags.c_contiguous else "F", array.flags.writeable
    if type(array.base) is mmap.mmap and getattr(array, "filename", None) and array.mode != "c":
        mode = "r" if array.mode == "r" else "r+"
        return type(array), (array.filename, array.dtype, mode, array.offset, array.shape, order)
    layout = (type(array), array.shape, array.dtype, order)
    if array.dtype.kind == "O":
        return _make_empty, layout, (array.__reduce__()[2], writable), None, None, _fill_objects
    if array.dtype.hasobject or not array.itemsize:
        return None
    return _make_owner, (layout, pickle.PickleBuffer(_flat(array).view("u1")), writable)


def _make_empty(kind: Any, shape: Any, dtype: Any, order: str) -> Any:
    return _modules["numpy"].ndarray.__new__(kind, shape, dtype, order=order)


def _fill_objects(array: Any, contents: tuple[Any, bool]) -> None:
    """In place, since one of the objects may hold a view of the array."""
    filled = _modules["numpy"].empty(0)
    filled.__setstate__(contents[0])
    _modules["numpy"].copyto(array, filled)
    array.flags.writeable = contents[1]


def _make_owner(layout: tuple[Any, ...], data: Any, writable: bool) -> Any:
    kind, shape, dtype, order = layout
    numpy = _modules["numpy"]
    if len(data) < LARGE_BYTES:  # Only an array that owns its memory can be resized.
        array = _make_empty(*layout)
        _flat(array).view("u1")[:] = numpy.frombuffer(data, "u1")
    else:
        array = numpy.ndarray.__new__(kind, shape, dtype, buffer=_unlocked(data), order=order)
    array.flags.writeable = writable
    return array


def _unlocked(data: Any) -> Any:
    """Pickle makes a read-only array's buffer read-only for good, though its views may be writable."""
    if type(data) is memoryview:
        return data.obj
    return bytearray(data) if type(data) is bytes else data


def _make_view(owner: Any, kind: Any, dtype: Any, offset: int, shape: Any, strides: Any, writable: bool) -> Any:
    numpy, was_writable = _modules["numpy"], owner.flags.writeable
    if writable:
        owner.flags.writeable = True
    if dtype.hasobject:
        view = numpy.lib.stride_tricks.as_strided(_flat(owner)[offset // dtype.itemsize :], shape, strides).view(kind)
    else:
        view = numpy.ndarray.__new__(kind, shape, dtype, _flat(owner).view("u1"), offset, strides)
    view.flags.writeable = writable
    owner.flags.writeable = was_writable
    return view


def reduce_pandas(value: Any) -> Reduction | None:
    """Under copy-on-write, objects that share memory must know of each other, or a write to one would change both."""
    pandas = _modules["pandas"]
    major = int(pandas.__version__.partition(".")[0])
    if major < 2 or (major == 2 and pandas.options.mode.copy_on_write is not True):
        return None
    if type(value).__name__ == "BlockValuesRefs":
        return type(value), ()
    if isinstance(value, (pandas.DataFrame, pandas.Series)):
        make, arguments, state = value.__reduce_ex__(5)[:3]
        return make, arguments, (state, [block.refs for block in value._mgr.blocks]), None, None, _fill_frame
    has_values = isinstance(value, pandas.Index) and not isinstance(value, pandas.RangeIndex)
    if has_values and (sharers := getattr(value, "_references", None)) is not None:
        return _make_index, (*value.__reduce__()[:2], sharers)
    return None


def _fill_frame(frame: Any, contents: tuple[Any, list[Any]]) -> None:
    frame.__setstate__(contents[0])
    pairs = zip(frame._mgr.blocks, contents[1])
    frame._mgr.blocks = tuple(block.make_block_same_class(block.values, refs=sharers) for block, sharers in pairs)


def _make_index(make: Any, arguments: tuple[Any, ...], sharers: Any) -> Any:
    index = make(*arguments)
    index._references = sharers
    sharers.add_index_reference(index)
    return index
