"""A kernel's end of Jupyter's protocol, on pyzmq alone. Importing ipykernel would be most of its start."""

from __future__ import annotations

import hmac
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import zmq

Message = dict[str, Any]
# Takes a request, and returns the content of its reply.
Handlers = Mapping[str, Callable[[Message], Message]]

PROTOCOL_VERSION = "5.3"
DELIMITER = b"<IDS|MSG>"
PARTS = ("header", "parent_header", "metadata", "content")
LAST_MESSAGES_S = 0.1


def failure(error: Exception) -> Message:
    return {"status": "error", "ename": type(error).__name__, "evalue": str(error), "traceback": []}


class Wire:
    def __init__(self, connection_file: str) -> None:
        with open(connection_file, "rb") as file:
            connection = json.load(file)
        self._key = connection["key"].encode()
        self._session = os.urandom(16).hex()
        self._publishing = threading.Lock()
        self._sockets: dict[str, Any] = {}
        kinds = {"shell": zmq.ROUTER, "iopub": zmq.XPUB, "stdin": zmq.ROUTER, "control": zmq.ROUTER}
        for name, kind in kinds.items():
            self._sockets[name] = zmq.Context.instance().socket(kind)
            self._sockets[name].bind(f"ipc://{connection['ip']}-{connection[f'{name}_port']}")
        self._sockets["iopub"].setsockopt(zmq.XPUB_NODROP, 1)

    def serve(self, shell: Handlers, control: Handlers) -> NoReturn:
        self._sockets["iopub"].recv()  # Whatever is published before the broker has subscribed is lost.
        threading.Thread(target=self._serve, args=(self._sockets["control"], control), daemon=True).start()
        self._serve(self._sockets["shell"], shell)

    def publish(self, request: Message, kind: str, content: Message) -> None:
        with self._publishing:
            self._sockets["iopub"].send_multipart([kind.encode(), *self._pack(request, kind, content)])

    def _serve(self, socket: Any, handlers: Handlers) -> NoReturn:
        while True:
            frames = socket.recv_multipart()
            try:
                route, request = self._unpack(frames)
                kind = request["header"]["msg_type"]
            except (ValueError, KeyError, RecursionError) as error:
                print(f"The kernel ignored a message: {error}", file=sys.stderr)
                continue
            self.publish(request, "status", {"execution_state": "busy"})
            if kind.endswith("_request"):
                reply = self._pack(request, kind.replace("_request", "_reply"), self._answer(request, handlers))
                socket.send_multipart([*route, *reply])
            self.publish(request, "status", {"execution_state": "idle"})
            if kind == "shutdown_request":
                time.sleep(LAST_MESSAGES_S)
                os._exit(0)

    def _answer(self, request: Message, handlers: Handlers) -> Message:
        kind = request["header"]["msg_type"]
        if kind == "shutdown_request":
            return {"status": "ok", "restart": False}
        if kind not in handlers:
            return failure(NotImplementedError(f"this kernel has no {kind}"))
        try:
            return {"status": "ok", **handlers[kind](request)}
        except Exception as error:
            return failure(error)

    def _sign(self, parts: list[bytes]) -> bytes:
        return hmac.digest(self._key, b"".join(parts), "sha256").hex().encode()

    def _pack(self, request: Message, kind: str, content: Message) -> list[bytes]:
        seconds, microseconds = divmod(time.time_ns() // 1000, 1_000_000)
        header = {
            "msg_id": os.urandom(16).hex(),
            "msg_type": kind,
            "session": self._session,
            "username": "user",
            "date": time.strftime(f"%Y-%m-%dT%H:%M:%S.{microseconds:06}Z", time.gmtime(seconds)),
            "version": PROTOCOL_VERSION,
        }
        parts = [json.dumps(part).encode() for part in (header, request["header"], {}, content)]
        return [DELIMITER, self._sign(parts), *parts]

    def _unpack(self, frames: list[bytes]) -> tuple[list[bytes], Message]:
        start = frames.index(DELIMITER)
        signature, *parts = frames[start + 1 : start + 2 + len(PARTS)]
        if not hmac.compare_digest(signature, self._sign(parts)):
            raise ValueError("its signature is wrong")
        return frames[:start], {name: json.loads(parts[index]) for index, name in enumerate(PARTS)}
