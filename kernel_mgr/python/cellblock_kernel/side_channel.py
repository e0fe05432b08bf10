"""The socket to the broker that starts and forks this process: one JSON object a line, with descriptors."""

from __future__ import annotations

import array
import json
import socket
from typing import Any

from .encoding import to_json

_MAX_DESCRIPTORS = 8


class SideChannel:
    def __init__(self, fd: int) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, fileno=fd)
        self._socket.setblocking(True)
        self._socket.set_inheritable(False)
        self._unread = b""
        self._fds = array.array("i")

    def fileno(self) -> int:
        return self._socket.fileno()

    def has_request(self) -> bool:
        return b"\n" in self._unread

    def receive(self) -> dict[str, Any] | None:
        """The next request, or None once the broker has closed its end."""
        room = socket.CMSG_SPACE(_MAX_DESCRIPTORS * self._fds.itemsize)
        while not self.has_request():
            try:
                data, ancillary, _, _ = self._socket.recvmsg(2**16, room, socket.MSG_CMSG_CLOEXEC)
            except ConnectionError:
                return None
            if not data:
                return None
            self._unread += data
            for _, _, descriptors in ancillary:
                self._fds.frombytes(descriptors)
        line, _, self._unread = self._unread.partition(b"\n")
        return json.loads(line)

    def take_descriptors(self, count: int) -> list[int]:
        if len(self._fds) < count:
            raise OSError("the request's descriptors did not arrive: too many open files")
        return [self._fds.pop(0) for _ in range(count)]

    def say(self, event: str, **fields: Any) -> None:
        self._socket.sendall(to_json({"event": event, **fields}) + b"\n")

    def close(self) -> None:
        self._socket.close()
        for fd in self.take_descriptors(len(self._fds)):
            socket.close(fd)
