"""asyncio's loops. A fork shares their wake-up sockets and their epoll sets, which Linux holds."""

from __future__ import annotations

import asyncio
import gc
from typing import Any

from ..notices import Notice
from . import descriptors


def survey(own: asyncio.AbstractEventLoop | None, opened: dict[int, int], notices: list[Notice]) -> list[Any]:
    """The open loops. The search takes milliseconds, so it is made only if the code may have a loop of its own."""
    candidates: list[Any] = gc.get_objects() if descriptors.has_epoll(opened) else [own]
    loops = [loop for loop in candidates if issubclass(type(loop), asyncio.SelectorEventLoop) and not loop.is_closed()]
    tasks = sum(len(asyncio.all_tasks(loop)) for loop in loops)
    notice = ("fork_repeats_tasks", f"{tasks} pending asyncio task(s) will go on in both the copy and the original.")
    if tasks and notice not in notices:
        notices.append(notice)
    return loops


def wake_up_descriptors(loops: list[Any]) -> set[int]:
    return {end.fileno() for loop in loops for end in (loop._ssock, loop._csock)}


def separate(loops: list[Any]) -> None:
    """In the copy. Otherwise one side could swallow the other's wake-ups, or end them by closing its loop."""
    for loop in loops:
        shared, loop._selector = loop._selector, type(loop._selector)()
        for key in shared.get_map().values():
            loop._selector.register(key.fileobj, key.events, key.data)
        shared.close()
        loop._close_self_pipe()
        loop._make_self_pipe()
