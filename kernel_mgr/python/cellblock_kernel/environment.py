"""The process's environment variables, and what was cached from them."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator, Mapping

SCRATCH = "/tmp/.cellblock"
FORBID_EXEC_MARKER = "/etc/cellblock/forbid-exec"
# The libraries hide the middle columns of a table that is wider than a terminal.
TABLE_COLUMNS = 50

_DEFAULTS = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    # A child that is killed at a deadline has then already written what it printed.
    "PYTHONUNBUFFERED": "1",
    "IPYTHONDIR": f"{SCRATCH}/ipython",
    "MPLCONFIGDIR": f"{SCRATCH}/matplotlib",
    "NUMBA_THREADING_LAYER": "forksafe",
    "POLARS_FMT_MAX_COLS": str(TABLE_COLUMNS),
    "POLARS_TABLE_WIDTH": "2000",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PYDEVD_DISABLE_FILE_VALIDATION": "1",
}


def set_defaults() -> None:
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    for name in ("IPYTHONDIR", "MPLCONFIGDIR"):
        with contextlib.suppress(OSError):
            os.makedirs(os.environ[name], exist_ok=True)


def update(variables: Mapping[str, str | None]) -> None:
    """Sets variables, or removes those given as None, and drops what was derived from their old values."""
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in variables:
        time.tzset()
    if "tempfile" in sys.modules and not {"TMPDIR", "TEMP", "TMP"}.isdisjoint(variables):
        sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]


@contextlib.contextmanager
def overridden(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets variables for a while. One that the code itself changes meanwhile keeps its new value."""
    before = {name: os.environ.get(name) for name in variables}
    try:
        update(variables)
        yield
    finally:
        update({name: old for name, old in before.items() if os.environ.get(name) == variables[name]})
