"""Threads and child processes, none of which a fork copies."""

from __future__ import annotations

import contextlib
import gc
import os
import queue
import re
import sys
import threading
import time
from types import FrameType
from typing import Any

from ..notices import Notice
from .refused import Refused

# A worker that has just delivered its result needs a moment to get back to waiting.
SETTLE_S = 0.25

# Libraries whose native threads cannot be stopped: the module, its threads' names, what to call them, and the remedy.
_INCURABLE = (
    ("polars", r"polars-\d+", "Polars", "only a restart stops it"),
    ("grpc", r"grpc_global_tim|event_engine", "gRPC", "close and delete every channel first"),
    ("torch", r"PTThreadPool", "PyTorch's inter-op parallelism", "only a restart stops it"),
)
_GONE = "its workers stayed with the context that this one was copied from; make a new one"


class _Busy(Exception):
    pass


def idle_pools(control_thread: int, settle_s: float = SETTLE_S) -> list[object]:
    """The pools whose threads are all waiting for work. Any other thread may hold a lock for ever in the copy."""
    if _has_subinterpreters():
        raise Refused("Python cannot fork while a subinterpreter exists; close each, and shut down their pools, first")
    for module, pattern, library, remedy in _INCURABLE:
        if module in sys.modules and any(re.fullmatch(pattern, name) for name in _read_per_thread("comm")):
            raise Refused(f"{library} has started its thread pool, which would hang in a copy; {remedy}")
    deadline = time.monotonic() + settle_s
    while True:
        frames = sys._current_frames()
        try:
            others = frames.keys() - {control_thread, threading.get_ident()}
            return [pool for ident in others if (pool := _pool_of_idle(ident, frames[ident])) is not None]
        except _Busy as busy:
            if time.monotonic() >= deadline:
                raise Refused(f"the thread {busy} is running, and a copy could hang; stop or join it first") from None
            time.sleep(0.005)
        finally:
            del frames


def _has_subinterpreters() -> bool:
    modules = (sys.modules.get(name) for name in ("_interpreters", "_xxsubinterpreters"))
    return any(len(module.list_all()) > 1 for module in modules if module)


def _pool_of_idle(ident: int, top: FrameType) -> object:
    """The pool that an idle thread serves, or None for a harmless helper. Raises _Busy for any other thread."""
    stack = {}
    frame: FrameType | None = top
    while frame is not None:
        stack[f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}"] = frame
        frame = frame.f_back
    thread = next((thread for thread in threading.enumerate() if thread.ident == ident), None)
    if stack.get("concurrent.futures.thread:_worker") is top and top.f_locals["work_queue"].empty():
        return top.f_locals["executor_reference"]()
    if stack.get("multiprocessing.pool:worker") is top or "tqdm._monitor:run" in stack:
        return None
    if any(place.endswith(".queues:_feed") for place in stack) and top.f_code.co_name == "wait":
        return None
    for handler in ("_handle_workers", "_handle_tasks", "_handle_results"):
        if (frame := stack.get(f"multiprocessing.pool:{handler}")) and not frame.f_locals["cache"]:
            return frame.f_locals["cache"]
    if type(thread).__name__ == "_ExecutorManagerThread" and not thread.pending_work_items:  # type: ignore[union-attr]
        return thread.executor_reference()  # type: ignore[union-attr]
    raise _Busy(repr(thread.name) if thread else ident)


def reset(pools: list[Any]) -> None:
    """In the copy: a thread pool starts new workers when needed, and a process pool fails instead of hanging."""
    modules: dict[str, Any] = sys.modules
    for pool in pools:
        if hasattr(pool, "_work_queue"):
            pool._threads, pool._work_queue, pool._idle_semaphore = set(), queue.SimpleQueue(), threading.Semaphore(0)
        elif hasattr(pool, "_broken"):
            pool._broken, pool._executor_manager_thread, pool._executor_manager_thread_wakeup = _GONE, None, None
            pool._call_queue = pool._result_queue = None
        elif isinstance(pool, dict):
            _stop_pool_with_cache(pool)
    if "multiprocessing.process" in modules:
        modules["multiprocessing.process"]._children.clear()


def _stop_pool_with_cache(cache: dict[Any, Any]) -> None:
    """A multiprocessing.Pool's threads refer to its cache, never to the pool itself."""
    module = sys.modules["multiprocessing.pool"]
    for value in gc.get_objects():
        if issubclass(type(value), module.Pool) and getattr(value, "_cache", None) is cache:
            value._state, value._pool = module.TERMINATE, []


def left_behind_notices(pools: list[object]) -> list[Notice]:
    if _has_children():
        return [
            (
                "fork_leaves_workers",
                "Child processes and process pools stay with the original: the copy cannot wait for them or use them.",
            )
        ]
    if any(isinstance(pool, dict) for pool in pools):
        return [
            ("fork_leaves_workers", "A multiprocessing ThreadPool stays with the original. Make a new one in the copy.")
        ]
    return []


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    children = " ".join(_read_per_thread("children")).split()
    return not children or not all(map(_is_helper, children))


def _is_helper(pid: str) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        return re.search(rb"resource_tracker|debugpy", file.read()) is not None
    return False


def _read_per_thread(name: str) -> list[str]:
    found = []
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/{name}", errors="replace") as file:
            found.append(file.read().strip())
    return found
