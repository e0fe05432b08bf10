"""A client's connection, and the two ways in which a call can fail."""

from __future__ import annotations

import contextlib
import http.client
import json
import socket
import struct
import time
from collections.abc import Iterator
from typing import Any

from .stage import Stage

HANG_S = 120
STREAM = {"Accept": "application/x-ndjson"}


class Refused(Exception):
    """The broker said that it failed. Only a kill excuses that."""


class Wrong(Exception):
    """The answer is false. Nothing excuses that."""


def expect(holds: object, *evidence: object) -> None:
    if not holds:
        raise Wrong(*evidence)


class Wire:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.port, self.key = stage, stage.broker.port, stage.broker.key
        self.connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=HANG_S)
        self.last_used = time.monotonic()

    def send(self, door: str, method: str, path: str, body: Any, headers: dict[str, str] | None) -> None:
        if time.monotonic() - self.last_used > 20:  # The server closes idle connections.
            self.connection.close()
        self.last_used = time.monotonic()
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        self.stage.count("Calls", door)
        self.connection.request(method, path, data, {"Authorization": f"Bearer {self.key}", **(headers or {})})

    def open(
        self, door: str, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None
    ) -> http.client.HTTPResponse:
        self.send(door, method, path, body, headers)
        response = self.connection.getresponse()
        if response.status >= 300:
            raise Refused(method, path, response.status, response.read().decode())
        return response

    def call(self, door: str, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None) -> Any:
        response = self.open(door, method, path, body, headers)
        data = response.read()
        return json.loads(data) if data and "json" in response.getheader("Content-Type", "") else data

    def rest(self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None) -> Any:
        return self.call("REST", method, path, body, headers)

    def events(self, door: str, path: str, body: Any, headers: dict[str, str]) -> Iterator[Any]:
        for line in self.open(door, "POST", path, body, headers):
            if not line.endswith(b"\n"):
                raise http.client.IncompleteRead(line)
            yield json.loads(line)

    def die_during(self, path: str, body: Any, headers: dict[str, str], after_s: float) -> None:
        """Resets the connection in mid-call, as the death of its process would."""
        self.send("REST", "POST", path, body, headers)
        self.connection.sock.settimeout(after_s)
        with contextlib.suppress(TimeoutError):
            self.connection.sock.recv(1, socket.MSG_PEEK)
        self.connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.stage.count("Killed", "connections")
