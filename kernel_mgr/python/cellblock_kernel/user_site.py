"""The workspace's own packages: where pip puts them, and when they hide one that is already loaded."""

from __future__ import annotations

import os
import site
import sys
from importlib.machinery import PathFinder

from . import notices

_seen_change_ns = 0
# The modules that were imported from the user site, each with its file and that file's version.
_imported: dict[str, tuple[str, tuple[int, ...] | None]] = {}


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
    if hidden := sorted({*shadowed(), *_replaced()}):
        notices.add(
            "package_needs_restart",
            f"Another version of {', '.join(hidden)} is already loaded. Restart the context to use the new one.",
        )


def file_version(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def note_import(name: str, file: str) -> None:
    """Called when a search has found a module."""
    if name in sys.modules:
        return
    if file.startswith(folder()):
        _imported[name] = file, file_version(file)
    if "." in name or not file.startswith((os.environ.get("HOME", folder()), "/workspace/")):
        return
    hidden = PathFinder.find_spec(name, [entry for entry in site.getsitepackages() if entry in sys.path])
    if hidden and hidden.origin and hidden.origin != file:
        notices.add("package_shadowed", f"`{name}` comes from {file}, which hides the environment's own {name}.")


def _replaced() -> set[str]:
    """The loaded packages whose files in the user site have since been replaced or removed."""
    loaded = [(name, *source) for name, source in _imported.items() if name in sys.modules]
    return {name.partition(".")[0] for name, file, version in loaded if file_version(file) != version}


def shadowed() -> list[str]:
    """The packages in the user site of which this process has loaded another copy."""
    try:
        names = {entry.partition(".")[0] for entry in os.listdir(folder())}
    except OSError:
        return []
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in names}
    return sorted(name for name, file in files.items() if file and not file.startswith(folder()))
