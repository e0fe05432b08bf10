"""What the benchmarks borrow from the tests."""

import sys

from .broker import ROOT

sys.path.append(str(ROOT / "tests"))

from clients.console.browser import start_browser  # noqa: E402
from clients.console.loads import FIGURES, add_sleepers  # noqa: E402

from harness import start_server  # noqa: E402

__all__ = ["FIGURES", "add_sleepers", "start_browser", "start_server"]
