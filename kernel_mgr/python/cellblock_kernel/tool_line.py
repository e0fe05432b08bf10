"""The connection to the running call's tools: one JSON object a line, with any number of requests in flight."""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import socket
import threading
from concurrent.futures import Future, InvalidStateError
from json import dumps, loads  # Bound early: tests that the user runs may mock them.
from typing import Any

PORT_VARIABLE = "CELLBLOCK_TOOLS_PORT"
MAX_REQUEST_BYTES = 8 << 20
ENDED = "the run that had this tool has ended, or its client has left"


class ToolError(Exception):
    """A tool failed, was refused, got wrong arguments, or gave no answer in time."""


class Line:
    """Threads of its own do the reading and writing, so that an interrupt never cuts a request in half."""

    def __init__(self, port: str) -> None:
        self.port = port
        self._socket = socket.socket()
        try:
            self._socket.connect(("127.0.0.1", int(port)))
        except OSError:
            self._socket.close()
            raise ToolError(ENDED) from None
        self._socket.settimeout(None)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._ids = itertools.count(1)
        self._waiting: dict[int, Future[Any]] = {}
        self._is_open = True
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._threads = [threading.Thread(target=work, name="tools", daemon=True) for work in (self._read, self._write)]
        for thread in self._threads:
            thread.start()

    def ask(self, op: str, **fields: Any) -> Future[Any]:
        """Cancelling the future withdraws the request."""
        number = next(self._ids)
        request = dumps({"id": number, "op": op, **fields}, separators=(",", ":"), ensure_ascii=False)
        data = request.encode(errors="backslashreplace") + b"\n"
        if len(data) > MAX_REQUEST_BYTES:
            raise ToolError(f"the arguments are {len(data):,} bytes, and the limit is {MAX_REQUEST_BYTES:,}")
        future = self._waiting[number] = Future()
        future.add_done_callback(lambda _: self._withdraw(number))
        self._outbox.put(data)
        if not self._is_open:
            self._settle({"id": number, "error": ENDED})
        return future

    def close(self) -> None:
        """Leaves no thread behind, since one would stand in the way of a fork."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()
        self._socket.close()

    def _withdraw(self, number: int) -> None:
        if self._waiting.pop(number, None) is not None:
            self._outbox.put(b'{"id":%d,"op":"cancel"}\n' % number)

    def _settle(self, answer: dict[str, Any]) -> None:
        if (future := self._waiting.pop(answer["id"], None)) is None:
            return
        with contextlib.suppress(InvalidStateError):
            if "error" in answer:
                future.set_exception(ToolError(answer["error"]))
            else:
                future.set_result(answer["result"])

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            while data := self._outbox.get():
                self._socket.sendall(data)

    def _read(self) -> None:
        try:
            with contextlib.suppress(OSError, ValueError), self._socket.makefile("rb", 1 << 18) as lines:
                for line in lines:
                    self._settle(loads(line))
        finally:
            self._is_open = False
            self._outbox.put(b"")
            for number in list(self._waiting):
                self._settle({"id": number, "error": ENDED})


_line: Line | None = None
_lock = threading.Lock()


def _forget_in_child() -> None:
    global _line, _lock
    _line, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_in_child)


def current() -> Line | None:
    """None if the running call has no tools."""
    global _line
    port = os.environ.get(PORT_VARIABLE)
    with _lock:
        if port and (_line is None or _line.port != port):
            _line = Line(port)
        return _line if port else None


def hang_up() -> None:
    global _line
    with _lock:
        line, _line = _line, None
    if line is not None:
        line.close()
