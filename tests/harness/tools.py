"""What scripts/test installs for the tests, and waiting."""

import os
import time
from pathlib import Path

TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cellblock-test"


def _check_declared(kind, name):
    """Otherwise a suite would pass only where another had installed what it uses."""
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        needs = Path(__file__).resolve().parents[2].joinpath(*test.split("/")[:3], "needs.txt")
        lines = [line.split() for line in needs.read_text().splitlines()] if needs.exists() else []
        assert any(line[:1] == [kind] and name in line[1:] for line in lines), f"{needs} lacks: {kind} {name}"


def conda_env(name):
    """The prefix of the environment that tests/harness/conda/NAME.txt describes."""
    _check_declared("conda", name)
    prefix = TOOLS / name
    assert prefix.is_dir(), f"{prefix} is missing: scripts/test installs it"
    return prefix


def unpacked(package):
    """The folder that a Debian package was unpacked into."""
    _check_declared("unpacked", package)
    folder = TOOLS / "debian" / package
    assert folder.is_dir(), f"{folder} is missing: scripts/test unpacks it"
    return folder


def client_folder(name):
    """tests/harness/npm/NAME, with its npm packages. Mark the test with `node`."""
    _check_declared("npm", name)
    folder = Path(__file__).resolve().parents[1] / "harness/npm" / name
    assert (folder / "node_modules").is_dir(), f"{folder} has no packages: scripts/test installs them"
    return folder


def wait_until(condition, timeout_s=60):
    """Returns the first true value of `condition`, for a state that announces itself by no event."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} did not hold within {timeout_s} s"
        time.sleep(0.01)
    return value
