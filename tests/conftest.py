import contextlib
import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

import harness  # noqa: E402
from harness.contract import Contract  # noqa: E402

# scripts/test lists here what this machine lacks: conda, node or root.
LACKING = os.environ.get("CELLBLOCK_TEST_LACKS", "").split()
REASONS = {
    "conda": "needs micromamba",
    "node": "needs Node.js 20 or micromamba",
    "root": "needs root",
    "loop": "needs a loop device and a kernel with Btrfs",
}


def can_mount_btrfs_images():
    return os.path.exists("/dev/loop-control") and "btrfs" in Path("/proc/filesystems").read_text()


def pytest_collection_modifyitems(items):
    lacking = LACKING + ["root"] * (os.geteuid() != 0) + ["loop"] * (not can_mount_btrfs_images())
    for item in items:
        for need in lacking:
            if item.get_closest_marker(need):
                item.add_marker(pytest.mark.skip(reason=f"left out: {REASONS[need]}"))


def pytest_sessionfinish(session):
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", [])
    if skipped and os.environ.get("CI"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
    if skipped and (record := os.environ.get("CELLBLOCK_TEST_LEFT_OUT")):
        with open(record, "a") as lines:
            lines.writelines(f"{report.nodeid.split('::')[0]}: {report.longrepr[2]}\n" for report in skipped)


@pytest.fixture(scope="session", autouse=True)
def contract():
    """Read from a broker of its own, so that no test's broker counts the request."""
    with harness.start_server() as source:
        harness.Server.contract = Contract(source.call("GET", "/openapi.json"))
    return harness.Server.contract


@pytest.fixture(scope="session")
def server():
    """A broker with the default settings, shared by a suite."""
    with harness.start_server() as running:
        yield running


@pytest.fixture
def sandbox(server):
    with server.sandbox() as fresh:
        yield fresh


@pytest.fixture
def serve():
    """Starts brokers of the test's own, with the arguments of harness.start_server."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(harness.start_server(*flags, **options))


@pytest.fixture
def small_disk(tmp_path):
    with harness.own_disk(tmp_path, "-t", "tmpfs", "-o", "size=8m", "tmpfs") as disk:
        yield disk
