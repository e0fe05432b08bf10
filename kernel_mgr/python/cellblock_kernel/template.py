"""What every template does: import modules, fork for each request, and renew what forks would have in common.

A template runs no user code and reads nothing of any sandbox, since all that it holds is in every later fork.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import os
import sys
import threading
import time
from typing import Any

from . import heap, native_libraries

# A template's pid is above these, unless the host would not let the spawner choose it.
_COMMON_PIDS = 30_000
# The state of the Mersenne Twister behind `numpy.random` begins with its 624 words.
_TWISTER_BYTES = 624 * 4

_random_states: list[int] = []


def serve_forks(request_fd: int) -> None:
    """Returns only in a new process, confined in its sandbox."""
    join = ctypes.CDLL(native_libraries.OWN_LIBRARY)
    native_libraries.own()  # Loaded after the freeze, it would pass for native code that a job has loaded.
    _find_random_states()
    gc.collect()
    gc.freeze()
    heap.share()
    held_fds, template_pid = _open_descriptors(above=request_fd), os.getpid()
    while join.cellblock_next_request(request_fd) == 0:
        with contextlib.suppress(OSError):  # Releasing the request tells the broker that it failed.
            if os.fork() == 0:
                if join.cellblock_join() != 0:
                    os._exit(1)
                break
        join.cellblock_release()
    else:
        os._exit(0)
    _reserve(held_fds)
    _forget_template(template_pid)


def preload(name: str) -> None:
    try:
        importlib.import_module(name)
    except Exception as error:
        if not (isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")):
            print(f"cannot preload {name}: {error!r}", file=sys.stderr)


def _open_descriptors(above: int) -> list[int]:
    try:
        names = os.listdir("/proc/self/fd")
    except OSError:
        return []
    return [int(name) for name in names if int(name) > above and os.path.exists(f"/proc/self/fd/{name}")]


def _reserve(fds: list[int]) -> None:
    """Joining closed what preloaded modules held open. They must not find other files under those numbers."""
    for fd in fds:
        null = os.open(os.devnull, os.O_RDWR)
        if null != fd:
            os.dup2(null, fd, inheritable=False)
            os.close(null)


def _find_random_states() -> None:
    """A fork writes its seed straight there, since each object that `seed` touches would cost it a page."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
        generator = sys.modules["numpy.random"].mtrand._rand._bit_generator
        _random_states.append(generator.ctypes.state_address)


def _forget_template(template_pid: int) -> None:
    """Renews what every fork would otherwise have in common, or what was true only of the template."""
    modules: dict[str, Any] = sys.modules
    for address in _random_states:
        ctypes.memmove(address, os.urandom(_TWISTER_BYTES), _TWISTER_BYTES)
    # OpenSSL reseeds itself wherever the pid is not the template's. Doing it for every fork would cost each 3 MB.
    if "_ssl" in modules and template_pid < _COMMON_PIDS:
        modules["_ssl"].RAND_add(os.urandom(32), 32.0)
    if "multiprocessing.process" in modules:
        modules["multiprocessing.process"].current_process().authkey = os.urandom(32)
    if "platform" in modules:
        modules["platform"]._uname_cache = None
    if "tempfile" in modules:
        modules["tempfile"].tempdir = None
    if logging := modules.get("logging"):
        logging._startTime = time.time_ns() if isinstance(logging._startTime, int) else time.time()
    threading.main_thread()._native_id = threading.get_native_id()  # type: ignore[attr-defined]
