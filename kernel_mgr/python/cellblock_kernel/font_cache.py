"""matplotlib's list of fonts, made at build time. Every new sandbox would spend half a second making its own.

`python -m cellblock_kernel.font_cache` makes it. It is used only by the same matplotlib with the same fonts.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
import shutil
import tempfile
from typing import Any

_FONT_FOLDERS = ("/usr/share/fonts", "/usr/local/share/fonts")
_STORE = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "font_cache")


def _stored_for(matplotlib: Any) -> str:
    fonts = [f"{folder}/{name}" for top in _FONT_FOLDERS for folder, _, names in os.walk(top) for name in names]
    identity = repr((matplotlib.__version__, matplotlib.get_data_path(), sorted(fonts)))
    return os.path.join(_STORE, hashlib.sha256(identity.encode()).hexdigest()[:16])


def seed(matplotlib: Any) -> None:
    with contextlib.suppress(OSError):
        stored = _stored_for(matplotlib)
        for name in os.listdir(stored):
            if not os.path.exists(target := os.path.join(matplotlib.get_cachedir(), name)):
                # Another context may be starting too, and must not read half of it.
                os.replace(shutil.copyfile(os.path.join(stored, name), f"{target}.{os.getpid()}"), target)


def _make() -> None:
    with tempfile.TemporaryDirectory() as home:
        # The builder's personal fonts are not visible in a sandbox.
        os.environ.update(HOME=home, XDG_DATA_HOME=home, XDG_CONFIG_HOME=home, MPLCONFIGDIR=f"{home}/matplotlib")
        try:
            matplotlib = importlib.import_module("matplotlib")
        except ImportError:
            return
        if not os.path.isdir(stored := _stored_for(matplotlib)):
            importlib.import_module("matplotlib.font_manager")
            shutil.copytree(matplotlib.get_cachedir(), stored)


if __name__ == "__main__":
    _make()
