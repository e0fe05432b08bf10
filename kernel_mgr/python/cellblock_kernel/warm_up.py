"""Cells that a template runs once, so that no kernel pays for lazy imports, font lookups and empty caches."""

from __future__ import annotations

import sys

from . import heap, notices, plain_traits, plots
from .kernel import Kernel

# Python rewrites a function's byte code during its first runs, which a fork would pay for with a page.
_RUNS_TO_SPECIALIZE = 16
# Each runs if its modules are preloaded.
_CELLS = [
    ((), "1 + 1"),
    ((), "import sys\nvalues = {'a': [1.5, None]}\nvalues"),
    ((), "def fail():\n    return {}['key']\nfail()"),
    (("numpy",), "import numpy, numpy.random\nnumpy.arange(6.0).reshape(2, 3)"),
    (
        ("pandas",),
        "import io, pandas\ntable = pandas.read_csv(io.StringIO('k,v\\na,1\\nb,2.5'))\n"
        "str(table.groupby('k').v.sum()), str(table.describe())\ntable",
    ),
    (
        ("matplotlib.pyplot",),
        "import matplotlib.pyplot as plt\nplt.plot([1, 2], label='a'); plt.bar(['b'], [1]); plt.scatter([1], [1])\n"
        "plt.title('t'); plt.xlabel('x'); plt.legend(); plt.show()",
    ),
    (("pandas", "matplotlib.pyplot"), "table.plot()"),
]


def run(kernel: Kernel) -> None:
    *earlier, last = (code for modules, code in _CELLS if all(name in sys.modules for name in modules))
    _ask(kernel, "kernel_info_request", {})
    _ask(kernel, "execute_request", {"code": earlier[0]})
    plain_traits.install(kernel)
    for code in [earlier[0]] * _RUNS_TO_SPECIALIZE + earlier:
        _ask(kernel, "execute_request", {"code": code})
    with heap.noting_pages():
        _ask(kernel, "execute_request", {"code": last})
    _leave_no_trace(kernel)


def _ask(kernel: Kernel, kind: str, content: dict[str, str]) -> None:
    request = {"msg_type": kind, "header": {}, "metadata": {"cellblock": {}}, "content": content}
    kernel.dispatch(kernel.wire.shell, [], request, kernel.answer)


def _leave_no_trace(kernel: Kernel) -> None:
    kernel.shell.reset(new_session=True)
    history = kernel.shell.history_manager
    with history.db:
        history.db.execute("DELETE FROM history")
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)
    notices.take()
    plots.forget_figures()
    if "matplotlib.font_manager" in sys.modules:
        # Open fonts hold descriptors, which do not survive the way into a sandbox.
        sys.modules["matplotlib.font_manager"]._get_font.cache_clear()
