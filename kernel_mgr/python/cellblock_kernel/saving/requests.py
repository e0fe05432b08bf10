"""The broker's `save` and `load` requests. Each comes with a socket of its own.

docs/reference/saving.md has the lines on it."""

from __future__ import annotations

import contextlib
import hashlib
import os
import select
import socket
import warnings
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, Any

from .. import interrupts
from ..encoding import to_json
from ..side_channel import SideChannel
from . import background, mappings
from .losses import MAX_CHARACTERS, Loss, reason_of
from .namespace import Contents, Loading
from .surroundings import Surroundings

if TYPE_CHECKING:
    from ..kernel import Kernel

CHUNK_BYTES = 2**20
CHECK_INTERVAL_S = 0.001
NICENESS = 10


class _GiveWay(BaseException):
    """Not an Exception, so that it is not taken for one variable's failure."""


class _Sender:
    def __init__(self, fd: int, must_give_way: Callable[[], bool]) -> None:
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, fileno=fd)
        self.socket.setblocking(False)
        self.must_give_way = must_give_way
        self._next_check = 0.0
        self._has_begun = False

    def check(self) -> None:
        if monotonic() >= self._next_check:
            if self.must_give_way() or self._wait(select.POLLRDHUP, 0):
                raise _GiveWay
            self._next_check = monotonic() + CHECK_INTERVAL_S

    def _wait(self, events: int, seconds: float) -> bool:
        poller = select.poll()
        poller.register(self.socket, events)
        return bool(poller.poll(seconds * 1000))

    def _await(self, events: int) -> None:
        self.check()
        while not self._wait(events, CHECK_INTERVAL_S):
            self.check()

    def _send(self, data: memoryview) -> None:
        while data:
            self._await(select.POLLOUT)
            data = data[self.socket.send(data[:CHUNK_BYTES], socket.MSG_NOSIGNAL) :]

    def say(self, event: str, **fields: Any) -> None:
        self._send(memoryview(to_json({"event": event, **fields}) + b"\n"))

    def send_all(self, contents: Contents, may_give_way: bool = False) -> None:
        self.say("begun", may_give_way=may_give_way)
        self._has_begun = True
        try:
            blobs, known = contents.to_blobs(self.check), mappings.unchanged_names()
        except Exception as error:
            self.say("failed", cause=reason_of(error))
            return
        for parts in blobs:
            size = sum(map(len, parts))
            name = known.get((mappings.address_of(parts[0]) or 0, size)) or self._name(parts)
            self.say("blob", name=name, size=size)
            self._await(select.POLLIN)
            if self.socket.recv(1) == b"y":
                for part in parts:
                    self._send(part)
        _tell_losses(self.say, contents.lost)
        self.say("done")

    def _name(self, parts: list[memoryview]) -> str:
        digest = hashlib.sha256()
        for part in parts:
            for start in range(0, len(part), CHUNK_BYTES):
                self.check()
                digest.update(part[start : start + CHUNK_BYTES])
        return digest.hexdigest()

    def give_way(self) -> None:
        """Later, the line could fall in the middle of a blob, so hanging up says it."""
        with contextlib.suppress(OSError):
            if not self._has_begun:
                self.socket.send(b'{"event":"gave_way"}\n', socket.MSG_NOSIGNAL)


def _tell_losses(say: Callable[..., None], lost: list[Loss]) -> None:
    for loss in lost:
        say("lost", **{field: text[:MAX_CHARACTERS] for field, text in loss._asdict().items()})


class Saves:
    """Made when a kernel has its sandbox's environment, and has run nothing."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._surroundings = Surroundings(kernel.shell)

    def save(self, request: dict[str, Any], fd: int, control_thread: int, has_work: Callable[[], bool]) -> None:
        """In a copy if there can be one. Otherwise here, and then an automatic save ends as soon as `has_work`."""
        is_automatic = bool(request.get("automatic"))
        sender = _Sender(fd, has_work if is_automatic else lambda: False)
        self._surroundings.given_env.update(request.get("env") or {})

        def in_copy() -> None:
            sender.must_give_way = lambda: False
            if is_automatic:
                os.nice(NICENESS)
            # Read here, since each object that is looked at costs its process a page of its own.
            contents = Contents(self._kernel.shell, self._surroundings)
            warnings.simplefilter("ignore")
            sender.send_all(contents)

        try:
            sender.check()
            if not background.start(in_copy, fd, control_thread):
                contents = Contents(self._kernel.shell, self._surroundings)
                with interrupts.Allowed():
                    sender.send_all(contents, may_give_way=is_automatic)
        except _GiveWay:
            sender.give_way()
        except (Exception, KeyboardInterrupt):
            pass  # The broker reports the early end.
        finally:
            sender.socket.close()

    def load(self, request: dict[str, Any], fd: int) -> None:
        channel = SideChannel(fd)
        self._surroundings.given_env.update(request.get("env") or {})
        with contextlib.closing(channel), contextlib.suppress(ConnectionError):
            try:
                loading = Loading(*_receive_blobs(channel, request["blobs"]))
                with self._kernel.shell.builtin_trap:
                    lost = loading.into(self._kernel.shell, self._surroundings)
            except Exception as error:
                channel.say("failed", cause=reason_of(error))
                return
            self._kernel.wire.streams.flush()
            _tell_losses(channel.say, lost)
            channel.say("done", notes=loading.notes())


def _receive_blobs(channel: SideChannel, count: int) -> tuple[list[memoryview], list[str]]:
    blobs, names = [], []
    for _ in range(count):
        channel.say("next")
        if (line := channel.receive()) is None:
            raise ConnectionError
        [fd] = channel.take_descriptors(1)
        try:
            blobs.append(mappings.map_blob(fd, line["name"]))
        finally:
            os.close(fd)
        names.append(line["name"])
    return blobs, names
