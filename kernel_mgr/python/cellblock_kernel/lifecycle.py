"""A kernel process's life: born parked, started by the broker, and forked, saved or loaded between cells.

Everything happens at the top of the stack, so a copy of a copy is no deeper than the original.
"""

from __future__ import annotations

import os
import select
import sys
from typing import Any, NoReturn

from . import allow_list, forking, heap, interrupts, notices, saving, settling
from .control import ControlThread
from .kernel import Kernel
from .limits import Limits
from .side_channel import SideChannel


class Process:
    def __init__(self, kernel: Kernel, side_fd: int) -> None:
        self._kernel = kernel
        self._pid = os.getpid()
        self._channel = SideChannel(side_fd)
        self._control: ControlThread | None = None
        self._saves: saving.Saves | None = None
        # In a parked copy: the fork that it came from, whose pauses are still to be ended.
        self._origin: forking.Fork | None = None

    def run(self) -> NoReturn:
        interrupts.install()
        try:
            self._channel.say("parked", pid=os.getpid())
            while request := self._next_request():
                if request["op"] == "start":
                    self._start(request)
                elif request["op"] == "fork":
                    self._fork(request["timeout_s"])
                elif request["op"] in ("save", "load"):
                    self._save_or_load(request)
                    heap.note_side_work()
        except ConnectionError:
            pass
        # No clean-up: exit handlers and finalizers would act on files that other copies still use.
        os._exit(0)

    def _next_request(self) -> dict[str, Any] | None:
        if self._control is not None and not self._channel.has_request():
            self._kernel.serve_until_readable(self._channel.fileno())
        return self._channel.receive()

    def _start(self, request: dict[str, Any]) -> None:
        wire, settings = self._kernel.wire, request.get("settings") or {}
        try:
            wire.streams.attach(self._channel.take_descriptors(2))
            if self._origin is None:
                settling.settle(request.get("env") or {}, request.get("cwd"))
                sys.path.insert(0, "")
                notices.take()
                self._saves = saving.Saves(self._kernel)
            else:
                self._origin.resume()
                self._origin = None
            if limits := settings.get("limits"):
                wire.limits = Limits(limits["stream_bytes"], limits["results_bytes"])
            allow_list.enforce(settings.get("allowed_imports"))
            wire.configure(request["key"], request["ipc_prefix"])
            self._open()
        except Exception as error:
            self._channel.say("refused" if isinstance(error, settling.NeedsColdStart) else "failed", cause=str(error))
            os._exit(1)

    def _open(self) -> None:
        self._kernel.wire.bind()
        self._channel.say("ready")
        self._control = ControlThread(self._kernel)

    def _unload_debugger(self) -> None:
        """Its loop belongs to the control thread."""
        if self._control is not None and self._kernel.debugging.loop is not None:
            self._control.stop()
            self._kernel.debugging.unload()
            self._control = ControlThread(self._kernel)

    def _save_or_load(self, request: dict[str, Any]) -> None:
        assert self._saves is not None and self._control is not None
        try:
            [fd] = self._channel.take_descriptors(1)
        except OSError:  # Linux has closed it, which tells the broker.
            return
        if request["op"] == "save":
            self._saves.save(request, fd, self._control.ident, self._has_work)
        else:
            self._saves.load(request, fd)

    def _has_work(self) -> bool:
        poller = select.poll()
        poller.register(self._channel, select.POLLIN)
        return bool(self._channel.has_request() or poller.poll(0) or self._kernel.wire.shell.socket.poll(0))

    def _fork(self, timeout_s: float) -> None:
        try:
            [fd] = self._channel.take_descriptors(1)
        except OSError as error:
            self._channel.say("refused", cause=str(error))
            return
        fork = self._origin or forking.Fork(self._kernel)
        try:
            with forking.Deadline(timeout_s) as deadline:
                if self._control is not None:
                    fork.prepare(self._control.ident)
                    self._unload_debugger()
                is_copy = fork.split({fd, self._channel.fileno()}, deadline)
        except Exception as error:
            if os.getpid() != self._pid:
                os._exit(1)
            os.close(fd)
            cause = str(error) if isinstance(error, forking.Refused) else f"{type(error).__name__}: {error}"
            self._channel.say("refused", cause=cause)
        else:
            if is_copy:
                self._become_copy(fork, fd)
                return
            os.close(fd)
            self._channel.say("forked", notices=fork.notices)
        if self._control is not None:
            fork.resume()

    def _become_copy(self, fork: forking.Fork, side_fd: int) -> None:
        self._origin, self._control, self._pid = fork, None, os.getpid()
        self._kernel.wire.streams.detach()
        self._channel.close()
        self._channel = SideChannel(side_fd)
        self._channel.say("parked", pid=self._pid)
