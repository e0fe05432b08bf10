"""Gives a kernel its sandbox's environment and folder, or finds that it is too late for that."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Mapping

from . import environment, native_libraries, user_site

# Read when the interpreter starts, or when a library that may be preloaded is imported.
_STARTUP_PREFIXES = (
    *("PYTHON", "LD_", "LC_", "LANG", "MALLOC_", "GLIBC_", "OPENSSL_", "IPYTHON"),
    *("MPL", "MATPLOTLIB", "NPY_", "NUMPY_", "PANDAS_", "OMP_", "GOMP_", "OPENBLAS_", "MKL_"),
)
_THREAD_SETTERS = {
    "OPENBLAS_NUM_THREADS": (
        "openblas",
        [f"{vendor}openblas_set_num_threads{width}" for vendor in ("", "scipy_") for width in ("", "64_")],
    ),
    "OMP_NUM_THREADS": ("omp", ["omp_set_num_threads"]),
    "MKL_NUM_THREADS": ("mkl_rt", ["MKL_Set_Num_Threads"]),
}

_born_of_template = False


class NeedsColdStart(Exception):
    """This process cannot become what was asked for; a new interpreter can."""


def mark_born_of_template() -> None:
    global _born_of_template
    _born_of_template = True


def settle(variables: Mapping[str, str], folder: str | None) -> None:
    """At the start. A kernel that started cold was given these variables at its exec."""
    resettle(variables if _born_of_template else _without_startup(variables), folder)


def _without_startup(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if name in _THREAD_SETTERS or not name.startswith(_STARTUP_PREFIXES)
    }


def resettle(variables: Mapping[str, str], folder: str | None) -> None:
    """For a kernel that has run no user code yet."""
    changed = {name: value for name, value in variables.items() if os.environ.get(name) != value}
    if too_late := changed.keys() - _without_startup(changed).keys():
        raise NeedsColdStart(f"{min(too_late)} is read when Python starts")
    environment.update(changed)
    if folder:
        os.chdir(folder)
    if "HOME" in changed:
        user_site.enable()
    if _born_of_template:
        if shadowed := user_site.shadowed():
            raise NeedsColdStart(f"the workspace has its own {shadowed[0]}")
        if "matplotlib" in sys.modules and os.path.exists("matplotlibrc"):
            raise NeedsColdStart("the working folder has a matplotlibrc")
    user_site.refresh()
    for name in _THREAD_SETTERS.keys() & changed.keys():
        if changed[name].isdecimal():
            _set_threads(*_THREAD_SETTERS[name], int(changed[name]))


def _set_threads(library_name: str, setters: list[str], count: int) -> None:
    for library in native_libraries.loaded(library_name):
        for setter in setters:
            if hasattr(library, setter):
                getattr(library, setter)(ctypes.c_int(count))
