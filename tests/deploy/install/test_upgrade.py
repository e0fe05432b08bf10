"""An upgrade never mixes two versions in one broker."""

import shutil
import subprocess
from pathlib import Path

import pytest
from confinement.jail.hosts import LEAN, open_folder

import harness

# Says that it is ready, as release 0.1.0 did and as a later version would.
OTHER_VERSION = """#!/usr/bin/python3 -IS
import os, struct
os.write(3, {})
os.read(3, 1)
"""
GREETINGS = {"earlier": "struct.pack('I636x', 2)", "later": "struct.pack('II640x', 1000, 2)"}


@pytest.fixture
def prefix():
    with open_folder() as folder:
        for part in "libexec", "share":
            shutil.copytree(Path(harness.BINARY).parent / part, folder / part)
        shutil.copy(harness.BINARY, folder / "cellblock")
        subprocess.run([harness.ROOT / "scripts/allow-namespaces", folder / "libexec/cellblock"], check=True)
        yield folder


def replace(path, text):
    """By renaming, as dpkg does."""
    new = path.with_name("new")
    new.write_text(text)
    new.chmod(0o755)
    new.rename(path)


def assert_refused(prefix):
    command = [prefix / "cellblock", "run", "-c", "print(1)"]
    done = subprocess.run(
        command, cwd=prefix, env=harness.clean_environment(), input="", capture_output=True, text=True, timeout=60
    )
    assert done.returncode != 0 and done.stdout == ""
    assert "files are from different versions" in done.stderr


def test_a_running_broker_keeps_the_files_that_it_started_with(prefix):
    config = LEAN | {"kernel": {"preload": [], "template": False}}
    with harness.start_server(config=config, binary=prefix / "cellblock") as server, server.sandbox() as older:
        assert older.exec("true").exit_code == 0
        replace(prefix / "libexec/cellblock/cellblock-init", "#!/bin/false\n")
        replace(prefix / "share/cellblock/python/launch.py", "raise SystemExit('the new kernel')\n")
        assert older.run("1 + 1").text == "2"
        shutil.rmtree(prefix / "share")
        with server.sandbox() as newer:
            assert newer.run("1 + 1").text == "2"


@pytest.mark.parametrize(("program", "version"), [("spawner", "earlier"), ("init", "earlier"), ("init", "later")])
def test_a_program_of_another_version_is_refused(prefix, program, version):
    replace(prefix / f"libexec/cellblock/cellblock-{program}", OTHER_VERSION.format(GREETINGS[version]))
    assert_refused(prefix)


def test_a_kernel_of_another_version_is_refused(prefix):
    startup = prefix / "share/cellblock/python/cellblock_kernel/startup.py"
    replace(startup, startup.read_text() + "WIRE_VERSION += 1\n")
    assert_refused(prefix)
