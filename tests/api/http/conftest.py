import contextlib
import http.client
import json
import socket

import pytest


class Wire:
    """A connection on which the test writes every byte itself."""

    def __init__(self, server, receive_buffer=None):
        self.server, self.socket = server, socket.socket()
        if receive_buffer:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        self.socket.settimeout(60)
        self.socket.connect(server.address)

    def send_head(self, method, path, *headers, key=True):
        lines = [f"{method} {path} HTTP/1.1", "Host: localhost", *headers]
        lines += [f"Authorization: Bearer {self.server.key}"] * key
        self.socket.sendall("\r\n".join([*lines, "", ""]).encode("latin-1"))

    def send_json(self, path, body, *headers):
        data = json.dumps(body).encode()
        self.send_head("POST", path, f"Content-Length: {len(data)}", *headers)
        self.socket.sendall(data)

    def response(self):
        response = http.client.HTTPResponse(self.socket)
        response.begin()
        return response

    def read_to_end(self):
        """What still arrives before the server closes or resets the connection."""
        received = b""
        with contextlib.suppress(ConnectionResetError):
            while chunk := self.socket.recv(1 << 20):
                received += chunk
        return received


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:

        def open_wire(server, **options):
            wire = Wire(server, **options)
            stack.callback(wire.socket.close)
            return wire

        yield open_wire
