"""Says how a missing package can be had in this sandbox, and makes an error of an installation that failed."""

from __future__ import annotations

import functools
import importlib.util
import os
import re
import subprocess
import sys
from typing import Any

from . import notices
from .environment import FORBID_EXEC_MARKER

# At the start of a command, so that `grep "pip install"` is not taken for one.
_PIP_INSTALL = re.compile(
    r"(?:^|[;&|\n]|\b(?:ba)?sh -c) *(?:time |\w+=\S* )*"
    r"(?:[\w./-]*python[\d.]* -m |[\w./-]*/)?pip[\d.]* (?:-\S+ )*install\b"
)
_MAX_COMMAND_CHARACTERS = 4096
_OPERATOR = "The operator can build an environment with the package: `cellblock env create`."
_OFFLINE = "This sandbox has no network, so pip can install only files that are in it, such as an uploaded wheel."

_failed_installs: list[subprocess.Popen[Any]] = []


class InstallError(Exception):
    pass


def install() -> None:
    """Every way to run pip ends in `wait`: `!pip`, `%pip`, `os.system` and `subprocess`."""
    usual = subprocess.Popen.wait

    @functools.wraps(usual)
    def wait(self: subprocess.Popen[Any], timeout: float | None = None) -> int:
        status = usual(self, timeout)
        words = [self.args] if isinstance(self.args, (str, bytes, os.PathLike)) else self.args
        if _PIP_INSTALL.search(" ".join(map(os.fsdecode, words))[:_MAX_COMMAND_CHARACTERS]):
            _failed_installs[:] = [self] * (status > 0)  # A later attempt may have worked.
        return status

    subprocess.Popen.wait = wait  # type: ignore[assignment]


def _has_network() -> bool:
    return "HTTPS_PROXY" in os.environ


def _error_of(process: subprocess.Popen[Any]) -> InstallError:
    advice = "" if _has_network() else f" {_OFFLINE} {_OPERATOR}"
    return InstallError(f"pip install failed with exit code {process.returncode}.{advice}")


def raise_failed_install(process: subprocess.Popen[Any]) -> None:
    """For a shell escape, after which the cell would go on to use the package."""
    if process in _failed_installs:
        raise _error_of(_failed_installs.pop())


def take_failed_install() -> InstallError | None:
    """Code that runs pip itself gets the exit status as usual. With no network, its cell then counts as failed."""
    process = _failed_installs.pop() if _failed_installs else None
    return _error_of(process) if process and not _has_network() else None


def explain_failed_import(error: BaseException) -> None:
    # pandas, for one, raises an error of its own for a missing reader.
    cause = error if isinstance(error, ModuleNotFoundError) else error.__cause__ or error.__context__
    if not isinstance(error, ImportError) or not isinstance(cause, ModuleNotFoundError):
        return
    name = cause.name
    if not isinstance(name, str) or "." in name or name in getattr(sys, "stdlib_module_names", ()):
        return
    if os.path.exists(FORBID_EXEC_MARKER) or importlib.util.find_spec("pip") is None:
        way = "pip cannot run in this sandbox."
    elif _has_network():
        way = "`%pip install` the package that provides it, which works if the network rules allow the package index."
    else:
        way = _OFFLINE
    notices.add("package_missing", f"The module `{name[:80]}` is not installed. {way} {_OPERATOR}")
