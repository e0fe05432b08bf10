"""The thread that answers control messages and the heartbeat while a cell runs."""

from __future__ import annotations

import _thread
import os
import signal
from typing import TYPE_CHECKING

import zmq

from . import interrupts
from .event_loop import wait_readable
from .wire import Message

if TYPE_CHECKING:
    from .kernel import Kernel


class ControlThread:
    """Unknown to `threading`, so code that joins or counts every thread behaves as in a script."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._stop_receiver, self._stop_sender = kernel.wire.control_wake_up
        self._running = _thread.allocate_lock()
        self._running.acquire()
        # A thread inherits its mask. Signals must wake the main thread, not this one.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGALRM, signal.SIGTERM})
        try:
            self.ident = _thread.start_new_thread(self._serve, ())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def stop(self) -> None:
        os.write(self._stop_sender, b"\0")
        self._running.acquire()
        os.read(self._stop_receiver, 1)

    def _serve(self) -> None:
        wire = self._kernel.wire
        poller = zmq.Poller()
        for source in (wire.control.socket, wire.heartbeat.socket, self._stop_receiver):
            poller.register(source, zmq.POLLIN)
        try:
            while self._stop_receiver not in (ready := wait_readable(poller, self._kernel.debugging.loop)):
                if wire.heartbeat.socket in ready:
                    wire.heartbeat.socket.send_multipart(wire.heartbeat.socket.recv_multipart())
                if wire.control.socket in ready and (received := wire.control.receive()):
                    self._kernel.dispatch(wire.control, *received, self._answer)
                    if received[1]["msg_type"] == "shutdown_request":
                        self._kernel.shut_down()
        finally:
            self._running.release()

    def _answer(self, route: list[bytes], request: Message) -> None:
        kernel, kind = self._kernel, request["msg_type"]
        kernel.set_parent(route, request, "control")
        if kind == "interrupt_request":
            interrupts.interrupt_process_group()
            content: Message = {"status": "ok"}
        elif kind == "shutdown_request":
            content = {"status": "ok", "restart": bool(request["content"].get("restart"))}
        elif kind == "debug_request":
            content = kernel.debugging.answer(request["content"])
        elif kind == "kernel_info_request":
            content = {"status": "ok", **kernel.kernel_info}
        else:
            raise NotImplementedError(f"{kind} is not a control message of this kernel")
        kernel.reply(kernel.wire.control, route, request, content)
