"""Jupyter messages on ZeroMQ sockets, sent straight from the calling thread. The objects outlive the sockets."""

from __future__ import annotations

import collections
import ctypes
import hmac
import itertools
import os
import threading
from collections.abc import Iterable
from datetime import datetime, timezone
from json import loads  # Bound early, like getpid: tests that the user runs may mock them.
from os import getpid
from typing import Any

import zmq
from jupyter_client.session import Session

from . import interrupts
from .encoding import to_json
from .limits import DisplayBudget, Limits
from .streams import Streams

Message = dict[str, Any]

DELIMITER = b"<IDS|MSG>"
PROTOCOL_VERSION = "5.3"
# Past this many unsent messages the sender waits, which bounds memory and loses nothing.
IOPUB_QUEUE_MESSAGES = 16
SUBSCRIPTION_WAIT_MS = 10_000

_BUNDLES = frozenset({"display_data", "update_display_data", "execute_result"})
_OUTPUTS = _BUNDLES | {"clear_output", "error", "comm_open", "comm_msg", "comm_close"}
_MORE, _HAS_MORE = int(zmq.SNDMORE), int(zmq.RCVMORE)
_send_frame, _receive_frame, _get_option = zmq.backend.Socket.send, zmq.backend.Socket.recv, zmq.backend.Socket.get
_getsockname = ctypes.PyDLL(None).getsockname


def _open_fds() -> set[int]:
    return {int(name) for name in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{name}")}


class Signer:
    def __init__(self, key: str = "") -> None:
        self.key = key.encode()
        self._mac = hmac.new(self.key, digestmod="sha256")
        self._mac = getattr(self._mac, "_hmac", None) or self._mac  # OpenSSL's own, without the wrapper.
        self._session = os.urandom(16).hex()
        self._serial = itertools.count(1)
        self._last_parent: tuple[Message, bytes] = ({}, b"{}")

    def pack(self, kind: str, content: Any, parent: Message, metadata: Message) -> list[bytes]:
        date = datetime.now(timezone.utc).isoformat(timespec="microseconds").replace("+00:00", "Z")
        header = (
            f'{{"msg_id":"{self._session}_{next(self._serial)}","msg_type":"{kind}","username":"user",'
            f'"session":"{self._session}","date":"{date}","version":"{PROTOCOL_VERSION}"}}'
        )
        last = self._last_parent  # Every message of a request has the same one.
        if parent != last[0]:
            last = self._last_parent = (dict(parent), to_json(parent))
        parts = [header.encode(), last[1], to_json(metadata) if metadata else b"{}", to_json(content)]
        return [DELIMITER, self._sign(parts), *parts]

    def unpack(self, frames: list[bytes]) -> tuple[list[bytes], Message]:
        """Raises ValueError for what is not a signed message."""
        start = frames.index(DELIMITER)
        signature, *parts = frames[start + 1 : start + 6]
        if not hmac.compare_digest(signature, self._sign(parts)):
            raise ValueError("bad signature")
        header, parent, metadata, content = (loads(part.decode(errors="replace")) for part in parts)
        if not all(isinstance(part, dict) for part in (header, metadata, content)):
            raise ValueError("a part is not an object")
        return frames[:start], {
            "header": header,
            "msg_id": header.get("msg_id"),
            "msg_type": str(header.get("msg_type")),
            "parent_header": parent,
            "metadata": metadata,
            "content": content,
            "buffers": [memoryview(frame) for frame in frames[start + 6 :]],
        }

    def _sign(self, parts: list[bytes]) -> bytes:
        mac = self._mac.copy()
        for part in parts:
            mac.update(part)
        return mac.hexdigest().encode()


class Channel:
    """One of the kernel's sockets. What is sent while there is none is discarded."""

    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.socket: Any = None

    def receive(self) -> tuple[list[bytes], Message] | None:
        frames = [_receive_frame(self.socket)]
        while _get_option(self.socket, _HAS_MORE):
            frames.append(_receive_frame(self.socket))
        try:
            return self.wire.signer.unpack(frames)
        except (ValueError, RecursionError):
            return None

    def send(self, kind: str, content: Any, parent: Message, metadata: Message, route: list[Any], buffers: Any) -> None:
        parts = self.wire.signer.pack(kind, content, parent, metadata)
        self._send_frames([*route, *parts, *buffers])

    def _send_frames(self, frames: list[Any]) -> None:
        if self.socket is None:
            return
        with interrupts.Deferred():
            for frame in frames[:-1]:
                _send_frame(self.socket, frame, _MORE)
            _send_frame(self.socket, frames[-1], 0)


class Publisher(Channel):
    """iopub, for any thread. Each output leaves a mark in the streams, by which the broker puts them in order."""

    def __init__(self, wire: Wire) -> None:
        super().__init__(wire)
        self.marks_written = 0
        self.marks_input = False
        self.forget_senders()

    def forget_senders(self) -> None:
        self.lock = threading.RLock()
        self._waiting: collections.deque[tuple[Any, ...]] = collections.deque()
        self._sending = False

    def send(self, kind: str, content: Any, parent: Message, metadata: Message, route: list[Any], buffers: Any) -> None:
        if self.wire.in_child_process():
            if kind in _BUNDLES:
                print(content["data"].get("text/plain", ""))
            return
        # A figure has been drawn by now, and is likely what the cell was for. The broker makes room for it.
        if kind == "display_data" and "image/png" not in content["data"] and self.wire.displays.refuses():
            return
        if kind == "clear_output":
            self.wire.displays.clear()
        if kind in _BUNDLES:
            content = {**content, "data": self.wire.limits.fit_bundle(content["data"])}
        if kind == "display_data":
            self.wire.displays.spend(content["data"])
        if kind in _OUTPUTS:
            self.wire.streams.flush()
        with interrupts.Deferred(), self.lock:
            # A finalizer, such as a widget's, can publish in the middle of a send. Its message goes next.
            self._waiting.append((kind, content, parent, metadata, route or [kind.encode()], buffers))
            if self._sending:
                return
            self._sending = True
            try:
                while self._waiting:
                    self._publish(*self._waiting.popleft())
            finally:
                self._sending = False
        if kind == "display_data" and self.socket is not None:
            # ZeroMQ sends from a thread of its own, so a crash that follows would lose the message.
            self.wire.streams.await_message(self._mark(self.marks_written))

    def _publish(self, kind: str, content: Any, parent: Message, metadata: Message, *rest: Any) -> None:
        is_marked = kind in _OUTPUTS or (kind == "execute_input" and self.marks_input)
        if not is_marked or self.socket is None:
            super().send(kind, content, parent, metadata, *rest)
            return
        number = self.marks_written + 1
        super().send(kind, content, parent, {**metadata, "cellblock_mark": number}, *rest)
        self.marks_written = number
        self.wire.streams.write_mark(self._mark(number))

    def _mark(self, number: int) -> bytes:
        return b"\x1b_%s%012x\x1b\\" % (self.wire.signer.key[:16], number)


class Wire:
    def __init__(self, streams: Streams) -> None:
        self.streams = streams
        self.limits = Limits()
        self.displays = DisplayBudget()
        self.signer = Signer()
        self.shell, self.stdin, self.control, self.heartbeat = (Channel(self) for _ in range(4))
        self.iopub = Publisher(self)
        self._prefix = ""
        self._pid = getpid()
        self._context: Any = None
        self._subscribed = False
        self._fds: set[int] = set()
        self._abandoned: list[Any] = []

    def configure(self, key: str, ipc_prefix: str) -> None:
        self.signer = Signer(key)
        self.iopub.marks_written = 0
        self._prefix = ipc_prefix
        self._pid = getpid()

    def in_child_process(self) -> bool:
        """True in a process that the user's code forked, where the sockets are not ours to use."""
        return getpid() != self._pid

    def address(self, channel: Channel) -> str:
        return f"ipc://{self._prefix}-{self._channels().index(channel) + 1}"

    def bind(self) -> None:
        os.makedirs(os.path.dirname(self._prefix), exist_ok=True)
        fds_before = _open_fds()
        self._context = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, len(self._channels()))
        self._subscribed = False
        for channel in self._channels():
            socket = self._context.socket(zmq.XPUB if channel is self.iopub else zmq.ROUTER)
            if channel is self.iopub:
                socket.set(zmq.XPUB_NODROP, 1)
                socket.set(zmq.SNDHWM, IOPUB_QUEUE_MESSAGES)
            else:
                socket.set(zmq.ROUTER_HANDOVER, 1)
            socket.bind(self.address(channel))
            channel.socket = socket
        self.control_wake_up = os.pipe()
        self._fds = _open_fds() - fds_before

    def await_subscriber(self) -> None:
        """iopub discards what nobody has subscribed to, so the first request waits for that."""
        if not self._subscribed:
            with self.iopub.lock:
                self.iopub.socket.poll(SUBSCRIPTION_WAIT_MS)
            self._subscribed = True

    def owns(self, fd: int) -> bool:
        """Whether `bind` opened it, or one of the sockets has accepted it since."""
        if fd in self._fds or self._context is None:
            return fd in self._fds
        address, size = ctypes.create_string_buffer(128), ctypes.c_uint(128)
        return _getsockname(fd, address, ctypes.byref(size)) == 0 and address.raw[2:].startswith(self._prefix.encode())

    def abandon(self, open_fds: Iterable[int]) -> None:
        """In a copy. ZeroMQ's threads are not there to close anything, so its objects are kept from being finalized."""
        for fd in list(filter(self.owns, open_fds)):
            os.close(fd)
        for channel in self._channels():
            self._abandoned.append(channel.socket)
            channel.socket = None
        self._abandoned.append(self._context)
        self._context, self._fds = None, set()
        self.iopub.forget_senders()

    def _channels(self) -> list[Channel]:
        return [self.shell, self.iopub, self.stdin, self.control, self.heartbeat]


class DirectSession(Session):
    """Leads ipykernel's handlers, the display machinery and comms to our channels."""

    def send(
        self,
        stream: Channel,
        msg_or_type: Message | str,
        content: Message | None = None,
        parent: Message | None = None,
        ident: bytes | list[bytes] | None = None,
        buffers: list[Any] | None = None,
        track: bool = False,
        header: Message | None = None,
        metadata: Message | None = None,
    ) -> None:
        if isinstance(msg_or_type, str):
            kind, parent = msg_or_type, (parent or {}).get("header", parent)
        else:
            kind, parent = msg_or_type["header"]["msg_type"], msg_or_type["parent_header"]
            content, metadata = msg_or_type["content"], msg_or_type["metadata"]
        route = [ident] if isinstance(ident, bytes) else ident
        # Copied first: a buffer that cannot be sent must not leave half a message on the socket.
        copies = [memoryview(buffer).tobytes() for buffer in buffers or ()]
        stream.send(kind, content or {}, parent or {}, metadata or {}, route or [], copies)
