"""Libraries whose own threads, locks or helpers would leave a copy hanging."""

from __future__ import annotations

import contextlib
import functools
import gc
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

from .. import native_libraries
from ..notices import Notice

_OMP_PAUSE_SOFT = 1
_LOKY_PACKAGES = ("joblib.externals.loky", "loky")
_SHARED_MAPPING = re.compile(r" rw.s \S+ \S+ \S+ +(?!/dev/shm/sem\.)(\S.*)")

_modules: dict[str, Any] = sys.modules


def pause(maps: str, namespace: dict[str, Any], resumptions: list[Callable[[], object]]) -> None:
    """Ends worker threads and processes. Most start again by themselves; for the rest, `resumptions` grows."""
    for library in native_libraries.loaded("gomp", maps):
        if hasattr(library, "omp_pause_resource_all"):
            library.omp_pause_resource_all(_OMP_PAUSE_SOFT)
    for package in _LOKY_PACKAGES:
        if executor := getattr(_modules.get(f"{package}.reusable_executor"), "_executor", None):
            executor.shutdown(wait=True)
    if "duckdb" in _modules:
        _pause_duckdb(_modules["duckdb"], namespace, resumptions)


def _pause_duckdb(duckdb: Any, namespace: dict[str, Any], resumptions: list[Callable[[], object]]) -> None:
    # The garbage collector does not list connections, only what holds them.
    held = gc.get_referents(namespace, *gc.get_objects())
    held += gc.get_referents(*(value for value in held if type(value) in (dict, tuple) and not gc.is_tracked(value)))
    default = duckdb.default_connection
    connections = {id(value): value for value in held if type(value) is duckdb.DuckDBPyConnection}
    for connection in (default() if callable(default) else default, *connections.values()):
        with contextlib.suppress(duckdb.Error):  # It is closed.
            # On a cursor, so that a result which the code has yet to fetch is left alone.
            with connection.cursor() as cursor:
                [(count,)] = cursor.execute("SELECT current_setting('threads')").fetchall()
            if count > 1:
                _set_duckdb_threads(connection, 1)
                resumptions.append(functools.partial(_set_duckdb_threads, connection, count))


def _set_duckdb_threads(connection: Any, count: int) -> None:
    with connection.cursor() as cursor:
        cursor.execute(f"SET threads = {int(count)}")


def reset_in_copy() -> None:
    if tqdm := _modules.get("tqdm.std"):
        # One of its locks is shared between processes, and its monitor thread may have held the other.
        tqdm.TqdmDefaultWriteLock.th_lock, tqdm.TqdmDefaultWriteLock.mp_lock = threading.RLock(), None
        pending = [tqdm.tqdm]
        for bar_class in pending:
            pending += bar_class.__subclasses__()
            bar_class.monitor = None
            bar_class.set_lock(tqdm.TqdmDefaultWriteLock())
    if forkserver := _modules.get("multiprocessing.forkserver"):
        forkserver._forkserver._forkserver_pid = None


def helper_descriptors() -> set[int]:
    """Pipes to resource trackers, which are meant to be shared."""
    names = ("multiprocessing.resource_tracker", *(f"{package}.backend.resource_tracker" for package in _LOKY_PACKAGES))
    return {_modules[name]._resource_tracker._fd for name in names if name in _modules}


def shared_memory_notices(maps: str) -> list[Notice]:
    if " rw-s " not in maps or not (shared := _SHARED_MAPPING.search(maps)):
        return []
    sentence = f"Shared memory and writable memory maps ({shared[1]}) are not copied: a change shows on both sides."
    return [("fork_shares_memory", sentence)]
