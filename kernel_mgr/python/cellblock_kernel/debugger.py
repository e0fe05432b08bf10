"""JupyterLab's debugger: ipykernel's own, loaded when a frontend first asks for it."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import importlib.util
import inspect
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from . import interrupts

if TYPE_CHECKING:
    from .kernel import Kernel

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_RESUMING = ("continue", "next", "stepIn", "stepOut")


@contextlib.contextmanager
def debugpy_hidden() -> Iterator[None]:
    """ipykernel loads debugpy, which is large, if it can."""
    sys.modules["debugpy.server"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["debugpy.server"]


def is_installed() -> bool:
    return importlib.util.find_spec("debugpy") is not None


class Debugging:
    """`answer` is for the control thread, which runs `loop` between messages once there is one."""

    def __init__(self, kernel: Kernel) -> None:
        self.loop: Any = None
        self._kernel = kernel
        self._debugger: Any = None

    def is_attached(self) -> bool:
        return self._debugger is not None and self._debugger.is_started

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        thread: Any = threading.current_thread()
        thread.pydev_do_not_trace = thread.is_pydev_daemon_thread = True
        if self.loop is None:
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        return self.loop.run_until_complete(self._process(request))

    @contextlib.contextmanager
    def traced(self) -> Iterator[None]:
        """Python drops a trace function that has raised, as debugpy's does when a stopped cell is interrupted."""
        if self._debugger is not None and self._debugger.debugpy_initialized and sys.gettrace() is None:
            sys.modules["debugpy"].trace_this_thread(True)
        yield

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """The calling thread passes every breakpoint meanwhile."""
        if self._debugger is None or not self._debugger.debugpy_initialized:
            yield
            return
        sys.modules["debugpy"].trace_this_thread(False)
        try:
            yield
        finally:
            sys.modules["debugpy"].trace_this_thread(True)
            if hasattr(sys, "monitoring"):  # Code that ran meanwhile has had its events switched off.
                sys.monitoring.restart_events()

    def stop_tracing(self) -> None:
        """Ends the threads that debugpy leaves running after a frontend has detached. From the main thread."""
        if self._debugger is None or not self._debugger.debugpy_initialized:
            return
        pydevd = sys.modules["pydevd"]
        writer = getattr(pydevd.get_global_debugger(), "writer", None)
        pydevd.stoptrace()
        if writer is not None:
            writer.sock.close()
        api = sys.modules["debugpy.server.api"]
        api.listen.called = api._settrace.called = False
        self._debugger.debugpy_initialized = False
        self._debugger.debugpy_client.debugpy_port = -1

    def unload(self) -> None:
        """Before a fork, once the control thread has stopped."""
        if self.loop is None:
            return
        if self._debugger is not None:
            self._forwarding.cancel()
            self._debugger.debugpy_client.debugpy_stream.close(linger=0)
            self._context.destroy(linger=0)
        self.loop.call_soon(self.loop.stop)
        self.loop.run_forever()
        self.loop.close()
        self.loop = self._debugger = None

    def _leave_breakpoint(self) -> None:
        """An interrupt unwinds debugpy's wait but leaves the thread marked as stopped, to stop again at once."""
        if self._debugger is not None and self._debugger.debugpy_initialized:
            sys.modules["_pydevd_bundle.pydevd_thread_lifecycle"].resume_threads("*")
            self._debugger.stopped_threads.clear()

    async def _process(self, request: dict[str, Any]) -> dict[str, Any]:
        if self._debugger is None:
            self._debugger = self._load()
            interrupts.before_raising = self._leave_breakpoint
            self._forwarding = self.loop.create_task(self._forward_stops())
        if request.get("command") == "attach":
            # Stepping past a cell's last line would otherwise stop in the kernel's own code.
            request.setdefault("arguments", {})["rules"] = [{"path": f"{_PACKAGE}/**", "include": False}]
        if request.get("command") in _RESUMING:
            # debugpy announces no resumption that was asked for, so ipykernel would go on listing the thread.
            self._debugger.stopped_threads.clear()
        reply = await self._debugger.process_request(request)
        if frames := (reply.get("body") or {}).get("stackFrames"):
            frames[:] = [frame for frame in frames if not frame["source"].get("path", "").startswith(_PACKAGE)]
        return reply

    async def _forward_stops(self) -> None:
        while True:
            await self._debugger.handle_stopped_event()

    def _load(self) -> Any:
        import zmq
        from jupyter_client.session import Session
        from zmq.eventloop.zmqstream import ZMQStream

        kernel, wire = self._kernel, self._kernel.wire
        warnings.filterwarnings("ignore", "incompatible copy of pydevd")  # Debian's packaging sets it off.
        module = importlib.reload(importlib.import_module("ipykernel.debugger"))
        # Otherwise every Python child would try to join the debugger, even after the frontend has left.
        sys.modules["debugpy"].configure(subProcess=False)
        self._context = zmq.Context()
        shell_socket = self._context.socket(zmq.DEALER)
        shell_socket.connect(wire.address(wire.shell))
        stream = ZMQStream(self._context.socket(zmq.STREAM))
        offered = {"just_my_code": True, "kernel_modules": [], "filter_internal_frames": False}
        options = {name: offered[name] for name in offered.keys() & inspect.signature(module.Debugger).parameters}
        session = Session(key=wire.signer.key)
        debugger = module.Debugger(kernel.log, stream, self._publish, shell_socket, session, **options)
        stream.on_recv(lambda frames: debugger.tcp_client.receive_dap_frame(frames[1].decode()))
        return debugger

    def _publish(self, event: dict[str, Any]) -> None:
        self._kernel.publish("debug_event", event, self._kernel.get_parent("control"))
