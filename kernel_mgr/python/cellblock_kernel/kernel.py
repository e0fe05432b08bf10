"""The kernel: ipykernel's handlers behind a short receive loop, with a lean path for execute requests."""

from __future__ import annotations

import contextlib
import functools
import inspect
import logging
import os
import sys
import time
import types
from collections.abc import Callable
from typing import Any, NoReturn

import zmq
from ipykernel.ipkernel import IPythonKernel
from traitlets import Type
from traitlets.config import Config

from . import call, charts, debugger, heap, interrupts, notices, plots, spawn
from .event_loop import wait_readable
from .shell import Shell
from .streams import Streams
from .wire import Channel, DirectSession, Message, Wire

LAST_MESSAGES_S = 0.1


class Kernel(IPythonKernel):
    shell_class = Type(Shell)
    wire: Wire
    debugging: debugger.Debugging
    _can_debug = False

    @classmethod
    def build(cls) -> Kernel:
        """Makes the one kernel of this process. It has no socket and no thread, so it can be forked."""
        wire = Wire(Streams())
        log = logging.Logger("cellblock_kernel", logging.ERROR)
        config = Config({"HistoryManager": {"hist_file": ":memory:"}})
        main = types.ModuleType("__main__")
        self = cls.instance(
            config=config,
            session=DirectSession(),
            iopub_socket=wire.iopub,
            log=log,
            user_module=main,
            user_ns=vars(main),
        )
        self.wire = wire
        self.debugging = debugger.Debugging(self)
        self._stdin = call.StandardInput(wire.streams)
        plots.install(self.shell)
        charts.install(self.shell)
        spawn.install(self.shell)
        return self

    @functools.cached_property
    def _fixed_info(self) -> Message:
        return super().kernel_info

    @property
    def kernel_info(self) -> Message:
        can_debug = self._can_debug = self._can_debug or debugger.is_installed()
        return {**self._fixed_info, "debugger": can_debug, "supported_features": ["debugger"] if can_debug else []}

    def serve_until_readable(self, fd: int) -> None:
        """Answers shell requests, and returns between two of them when `fd` has input."""
        shell = self.wire.shell
        poller = zmq.Poller()
        poller.register(shell.socket, zmq.POLLIN)
        poller.register(fd, zmq.POLLIN)
        while True:
            try:
                if shell.socket not in self._wait(poller):
                    return
            except zmq.ZMQError:
                raise
            except KeyboardInterrupt:
                continue
            except BaseException as error:  # From a signal handler that the code left behind.
                print(*self.shell.describe(error)["traceback"], file=sys.stderr)
                continue
            if received := shell.receive():
                self.wire.await_subscriber()
                self.dispatch(shell, *received, self.answer)
                heap.note_use()

    def _wait(self, poller: zmq.Poller) -> list[Any]:
        if (loop := self.shell.event_loop.existing()) is None:
            while not (ready := poller.poll(heap.until_trim_ms())):
                heap.trim()
            return [socket for socket, _ in ready]
        # A background task that never yields keeps the next call waiting, whose deadline must reach it.
        with interrupts.Allowed():
            return wait_readable(poller, loop)

    def dispatch(self, channel: Channel, route: list[bytes], request: Message, answer: Callable[..., None]) -> None:
        """Whatever goes wrong, a request gets its reply and its `idle`."""
        self.publish("status", {"execution_state": "busy"}, request)
        try:
            answer(route, request)
        except BaseException as error:
            if request["msg_type"].endswith("_request") and request["msg_type"].isidentifier():
                self.reply(channel, route, request, {"status": "error", **self.shell.describe(error)})
        if channel is self.wire.shell:
            self.wire.streams.flush()
        self.publish("status", {"execution_state": "idle"}, request)

    def answer(self, route: list[bytes], request: Message) -> None:
        kind = request["msg_type"]
        self.set_parent(route, request, "shell")
        self._route = route
        if kind == "execute_request":
            self._execute(route, request)
        elif kind == "shutdown_request":
            self.reply(self.wire.shell, route, request, {"status": "ok", "restart": False})
            self.shut_down()
        elif kind in self.shell_handlers:
            with interrupts.Allowed():
                outcome = self.shell_handlers[kind](self.wire.shell, route, request)
                if inspect.iscoroutine(outcome):
                    # ipykernel's handlers are coroutines in form only: they never wait.
                    with contextlib.suppress(StopIteration):
                        outcome.send(None)
        else:
            raise NotImplementedError(f"{kind} is not a shell message of this kernel")

    def publish(self, kind: str, content: Message, request: Message) -> None:
        self.wire.iopub.send(kind, content, request.get("header", {}), {}, [], ())

    def reply(self, channel: Channel, route: list[bytes], request: Message, content: Message, **metadata: Any) -> None:
        channel.send(request["msg_type"].replace("_request", "_reply"), content, request["header"], metadata, route, ())

    def shut_down(self) -> NoReturn:
        call.flush_files()
        self.wire.streams.flush()
        # The sockets cannot be closed, and so drained, while another thread may be using them.
        time.sleep(LAST_MESSAGES_S)
        os._exit(0)

    def _execute(self, route: list[bytes], request: Message) -> None:
        content, shell = request["content"], self.shell
        silent = bool(content.get("silent"))
        shell.begin_cell(request["metadata"].get("cellblock"))
        if not silent:
            # A frontend expects this before the cell's text. An agent's call saves the mark.
            self.wire.iopub.marks_input = shell.options is None
            self.publish("execute_input", {"code": content["code"], "execution_count": shell.execution_count}, request)
        expressions = {}
        try:
            with interrupts.Expected(), self._surroundings(content), self._tracing(content):
                if content["code"]:
                    shell.run_source(content["code"], not silent and content.get("store_history", True), silent)
                if shell.failure is None and content.get("user_expressions"):
                    with interrupts.Resumed():
                        expressions = shell.user_expressions(content["user_expressions"])
        except BaseException:  # An interrupt or a lack of memory can strike outside the user's statements.
            shell.showtraceback()
        if self.wire.in_child_process():
            self._end_child_process()
        shell.end_cell()
        status = "ok" if shell.failure is None else "error"
        reply = {
            "status": status,
            "execution_count": shell.execution_count - 1,
            "user_expressions": expressions,
            "payload": shell.payload_manager.read_payload(),
            **(shell.failure or {}),
        }
        shell.payload_manager.clear_payload()
        self.wire.streams.flush()
        self.reply(self.wire.shell, route, request, reply, status=status, cellblock={} if silent else notices.take())

    def _surroundings(self, content: Message) -> contextlib.AbstractContextManager[Any]:
        if self.shell.options is not None:
            return call.as_script(self.shell.options, self.shell.user_ns, self._stdin, self.wire.streams)
        stack = contextlib.ExitStack()
        self._forward_input(bool(content.get("allow_stdin")))
        stack.callback(self._restore_input)
        return stack

    def _tracing(self, content: Message) -> contextlib.AbstractContextManager[Any]:
        """A person's breakpoints are not for an agent's call or for the broker's helper functions."""
        is_persons = self.shell.options is None and content["code"]
        return self.debugging.traced() if is_persons else self.debugging.suspended()

    def _end_child_process(self) -> NoReturn:
        """A child of `os.fork()` has reached the end of the cell, where a script's would exit."""
        self.wire.streams.flush()
        if self.shell.failure is None:
            os._exit(0)
        error = sys.last_value
        if isinstance(error, SystemExit) and isinstance(error.code, int):
            os._exit(error.code & 0xFF)
        print(*self.shell.failure["traceback"], sep="\n", file=sys.stderr)
        os._exit(1)

    def _input_request(self, prompt: str, ident: Any, parent: Message, password: bool = False) -> str:
        channel = self.wire.stdin
        self.wire.streams.flush()
        while channel.socket.poll(0):  # An answer to a prompt that was interrupted.
            channel.receive()
        channel.send("input_request", {"prompt": prompt, "password": password}, parent["header"], {}, self._route, ())
        with interrupts.Resumed():  # A debugger may have stepped out of the user's statement.
            while (received := channel.receive()) is None:
                pass
        value = str(received[1]["content"].get("value", ""))
        if value == "\x04":
            raise EOFError
        return value

    def _initialize_thread_hooks(self) -> None:
        """ipykernel 6.29 patches `threading.Thread` for its own streams, which are not used here."""

    def _clean_thread_parent_frames(self, phase: str, info: dict[str, Any]) -> None:
        """The other half of that patch."""
