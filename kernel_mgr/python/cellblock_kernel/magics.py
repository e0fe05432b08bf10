"""Makes IPython's magics raise their errors. They would print them, and let the cell go on."""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Any

# `%tb` and `%debug` show an earlier error, which is not theirs.
_SHOW_EARLIER_ERRORS = frozenset({"tb", "debug", "_debug_post_mortem"})


def would_swallow(reporter: FrameType) -> bool:
    """Whether the frame that asks to show a traceback is a magic's handler of the user's exception."""
    module, function = reporter.f_globals.get("__name__", ""), reporter.f_code.co_name
    if module == "IPython.core.interactiveshell":
        return function in ("safe_execfile", "safe_run_module")
    return module == "IPython.core.magics.execution" and function not in _SHOW_EARLIER_ERRORS


def install(shell: Any) -> None:
    usual = shell.find_line_magic("cd")

    @functools.wraps(usual)
    def cd(line: str = "") -> None:
        """After a `%cd` that failed, the rest of the cell would work on another folder's files."""
        module: Any = sys.modules[usual.__module__]

        def print_or_raise(*values: Any, **options: Any) -> None:
            if values and isinstance(values[0], OSError):
                raise values[0]
            print(*values, **options)

        own, module.print = getattr(module, "print", print), print_or_raise
        try:
            usual(line)
        finally:
            module.print = own

    shell.magics_manager.magics["line"]["cd"] = cd
