"""Loads a save in which something fails to load, so that the failure costs only the objects that hold that thing.

The unpickler in C cannot go on after an error. This one, in Python, is slower, and notes what goes into what.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

from .losses import reason_of

_TO_MARK = -1
# For each instruction, how many objects it takes from the stack. The first kind makes a new object of them.
_MAKERS = {
    **{pickle.TUPLE1: 1, pickle.TUPLE2: 2, pickle.TUPLE3: 3, pickle.TUPLE: _TO_MARK, pickle.FROZENSET: _TO_MARK},
    **{pickle.REDUCE: 2, pickle.NEWOBJ: 2, pickle.NEWOBJ_EX: 3, pickle.STACK_GLOBAL: 2},
}
_FILLERS = {
    **{pickle.APPEND: 1, pickle.SETITEM: 2, pickle.BUILD: 1},
    **{pickle.APPENDS: _TO_MARK, pickle.SETITEMS: _TO_MARK, pickle.ADDITEMS: _TO_MARK},
}
_ATOMS = frozenset({type(None), bool, int, float, str, bytes})

_Unpickler: Any = pickle._Unpickler


def _guarded(code: bytes, count: int, makes: bool) -> Callable[[Salvager], None]:
    step = _Unpickler.dispatch[code[0]]

    def guarded(self: Salvager) -> None:
        stack = self.metastack[-1] if count == _TO_MARK else self.stack
        parts = self.stack[:] if count == _TO_MARK else stack[-count:]
        depth, marks = len(stack) - max(count, 0), len(self.metastack) - (count == _TO_MARK)
        self.last_parts = parts
        reason = next(filter(None, map(self.failure_of, parts if makes else [stack[depth - 1], *parts])), None)
        try:
            if reason is None or code == pickle.TUPLE2:  # `_pop` needs to see what such a pair holds.
                step(self)
                self.link(self.stack[-1], parts)
                if reason is not None:
                    self.fail(self.stack[-1], reason)
                return
        except (Exception, SystemExit) as error:
            reason = reason_of(error)
        del stack[depth:], self.metastack[marks:]
        self.stack, self.append = stack, stack.append
        if makes:
            stack.append(object())
        self.fail(stack[-1], reason or "")

    return guarded


def _pop(self: Salvager) -> None:
    """Pickle drops the result of a call that sets an object's state. Its failure is the object's."""
    result = self.stack[-1] if self.stack else None
    _Unpickler.dispatch[pickle.POP[0]](self)
    arguments = self.last_parts[-1] if self.last_parts else None
    if type(arguments) is tuple and len(arguments) == 2 and self.stack and arguments[0] is self.stack[-1]:
        self.link(arguments[0], [arguments[1]])
        if reason := self.failure_of(result):
            self.fail(arguments[0], reason)


class Salvager(_Unpickler):  # type: ignore[misc]
    dispatch: dict[int, Any] = {
        **_Unpickler.dispatch,
        **{code[0]: _guarded(code, count, True) for code, count in _MAKERS.items()},
        **{code[0]: _guarded(code, count, False) for code, count in _FILLERS.items()},
        pickle.POP[0]: _pop,
    }

    def __init__(self, file: Any, buffers: list[memoryview]) -> None:
        super().__init__(file, buffers=buffers)
        self.last_parts: list[Any] = []
        # Both keep the object, so that its id stays its own.
        self._failures: dict[int, tuple[Any, str]] = {}
        self._holders: dict[int, tuple[Any, list[Any]]] = {}

    def failure_of(self, value: Any) -> str | None:
        return self._failures.get(id(value), (None, None))[1]

    def link(self, holder: Any, parts: list[Any]) -> None:
        if type(holder) not in _ATOMS:
            for part in parts:
                if type(part) not in _ATOMS:
                    self._holders.setdefault(id(part), (part, []))[1].append(holder)

    def fail(self, value: Any, reason: str) -> None:
        """In a cycle, an object is held before it is complete."""
        pending = [value]
        while pending:
            if id(value := pending.pop()) not in self._failures:
                self._failures[id(value)] = (value, reason)
                pending += self._holders.get(id(value), (None, []))[1]
