"""The workspace's own packages: where pip puts them, and when they hide one that is already loaded."""

from __future__ import annotations

import os
import site
import sys

from . import notices

_seen_change_ns = 0


def folder() -> str:
    return site.getusersitepackages()


def enable() -> None:
    """Puts the user site of the present HOME on sys.path, whether or not it exists yet."""
    previous = site.USER_SITE
    site.USER_BASE = site.USER_SITE = None
    system = site.getsitepackages()
    sys.path[:] = [entry for entry in sys.path if entry != previous]
    sys.path.insert(next((i for i, entry in enumerate(sys.path) if entry in system), len(sys.path)), folder())
    if sys.prefix != sys.base_prefix and not site.ENABLE_USER_SITE:
        # A closed venv refuses `pip install --user`, and its Python would not look there either.
        os.environ["PIP_PREFIX"] = site.getuserbase()
        inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(":") if entry not in ("", previous)]
        os.environ["PYTHONPATH"] = ":".join([*inherited, folder()])
    refresh()


def refresh() -> None:
    """Takes up what was installed since the last look."""
    global _seen_change_ns
    try:
        change_ns = os.stat(folder()).st_mtime_ns
    except OSError:
        return
    if change_ns == _seen_change_ns:
        return
    _seen_change_ns = change_ns
    site.addsitedir(folder())
    if hidden := shadowed():
        notices.add(
            "package_needs_restart",
            f"Another version of {', '.join(hidden)} is already loaded. Restart the context to use the new one.",
        )


def shadowed() -> list[str]:
    """The packages in the user site of which this process has loaded another copy."""
    try:
        names = {entry.partition(".")[0] for entry in os.listdir(folder())}
    except OSError:
        return []
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in names}
    return sorted(name for name, file in files.items() if file and not file.startswith(folder()))
