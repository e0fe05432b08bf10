"""The three ways to start: as a kernel, as a template that forks kernels, or as the stock ipykernel."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import runpy
import sys
from typing import TYPE_CHECKING, NoReturn

from . import deferred_imports, environment, settling, template, user_site
from .native_libraries import OWN_LIBRARY

if TYPE_CHECKING:
    from .kernel import Kernel

WIRE_VERSION = 1  # As in sandbox/wire/message.h.
BROKER_FD = 3
EXIT_UNFIT = 78
OLDEST_IPYKERNEL = (6, 17)
NEWEST_IPYKERNEL_MAJOR = 7
# What the kernel would otherwise import on first use.
_OWN_MODULES = ("cellblock_kernel.remote", "cellblock_kernel.variables", "encodings.idna")


def main() -> None:
    mode, *arguments = sys.argv[1:] or [""]
    if mode not in ("kernel", "template", "stock"):
        sys.exit("usage: launch.py kernel | template MODULE... | stock -f CONNECTION_FILE")
    check_version()
    if mode == "kernel":
        _lock_if_required()
    # The package is loaded and finds its own modules; its folder is none of the user's business.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(os.path.dirname(__file__))]
    environment.set_defaults()
    user_site.enable()
    if mode == "stock":
        _run_stock(arguments)
    else:
        _run_ours(arguments if mode == "template" else None)


def check_version() -> None:
    with open("/etc/cellblock-wire-version", "rb") as file:
        if int(file.read()) != WIRE_VERSION:
            sys.exit("cellblock's files are from different versions: finish installing it, then restart it")


def _lock_if_required() -> None:
    if os.path.exists(environment.FORBID_EXEC_MARKER) and ctypes.CDLL(OWN_LIBRARY).cellblock_lock_if_required() != 0:
        sys.exit("cannot forbid starting programs, which this sandbox's profile demands")


def _run_stock(arguments: list[str]) -> None:
    sys.argv = ["ipykernel_launcher", *arguments]
    runpy.run_module("ipykernel_launcher", run_name="__main__", alter_sys=True)


def _run_ours(preloads: list[str] | None) -> NoReturn:
    os.set_inheritable(BROKER_FD, False)
    # Start-up makes many objects and little garbage. Frozen, they are never scanned, so forks keep sharing them.
    gc.disable()
    with deferred_imports.deferring() if preloads is None else contextlib.nullcontext():
        kernel = _build_kernel()
    from . import lifecycle, own_library

    own_library.install()
    if preloads is None:
        gc.freeze()
    else:
        _serve_kernels(kernel, preloads)
    gc.enable()
    lifecycle.Process(kernel, BROKER_FD).run()


def _serve_kernels(kernel: Kernel, preloads: list[str]) -> None:
    """Returns only in a new kernel process, confined in its sandbox."""
    from . import fresh_imports, warm_up

    with kernel.shell.builtin_trap:  # As in a cell: pandas looks for `get_ipython` to choose how it shows tables.
        for name in (*_OWN_MODULES, *preloads):
            template.preload(name)
    warm_up.run(kernel)
    fresh_imports.forget_listings()
    template.serve_forks(BROKER_FD)
    settling.mark_born_of_template()


def _build_kernel() -> Kernel:
    from .debugger import debugpy_hidden

    try:
        with debugpy_hidden():
            import ipykernel

            version = ipykernel.version_info[:2]
            if version < OLDEST_IPYKERNEL or version[0] > NEWEST_IPYKERNEL_MAJOR:
                raise RuntimeError(f"it needs ipykernel 6.17 to 7.x, not {ipykernel.__version__}")
            from . import toolbox
            from .kernel import Kernel

            toolbox.install()
            return Kernel.build()
    except Exception as error:
        os.write(2, f"the fast kernel does not fit {sys.executable}: {' '.join(str(error).split())}\n".encode())
        os._exit(EXIT_UNFIT)
