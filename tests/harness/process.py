"""Runs the built executable."""

import contextlib
import json
import os
import re
import secrets
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

from harness.client import Server
from harness.tools import wait_until

ROOT = Path(__file__).resolve().parents[2]
BINARY = str(Path(os.environ.get("CELLBLOCK_BIN", ROOT / "build/cellblock")).resolve())
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:|Assertion .* failed")


def clean_environment(**extra):
    """Without PYTHONUNBUFFERED, which hides lost output, and without the tester's own cellblock settings."""
    unwanted = ("PYTHONUNBUFFERED", "PYTEST_", "CELLBLOCK_")
    return {name: value for name, value in os.environ.items() if not name.startswith(unwanted)} | extra


def cellblock(*arguments, env=None, input="", **options):
    """Runs one command to its end, and returns the CompletedProcess, with text output."""
    command = [BINARY, *map(str, arguments)]
    options = {"capture_output": True, "encoding": "utf-8", "timeout": 150} | options
    done = subprocess.run(command, env=clean_environment(**(env or {})), input=input, **options)
    assert not SANITIZER_REPORT.search(str(done.stderr)), done.stderr
    return done


@contextlib.contextmanager
def own_disk(folder, *mount_arguments):
    """Mounts it in a mount namespace of its own. Yields (its path inside, its path from here, cellblock run inside)."""
    inside = folder / "disk"
    inside.mkdir()
    script = 'mount "$@" && echo mounted && read -r _'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script, "-", *mount_arguments, inside], **pipes) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        wrapper = folder / "cellblock"
        wrapper.write_text(f'#!/bin/sh\nexec nsenter --mount -t {holder.pid} {shlex.quote(BINARY)} "$@"\n')
        wrapper.chmod(0o755)
        yield inside, Path(f"/proc/{holder.pid}/root{inside}"), wrapper


def _await_url(process, log_path):
    def announced():
        found = re.search(r"listening on (http://\S+)\n", log_path.read_text(errors="replace"))
        assert found or process.poll() is None, f"the server did not start: {log_path.read_text()[-3000:]}"
        return found

    return wait_until(announced)[1]


@contextlib.contextmanager
def start_server(*flags, config=None, state_dir=None, env=None, binary=BINARY, **popen_options):
    """Yields a Server on a free loopback port. Unless the test kills it, it must stop cleanly, with no leak."""
    with tempfile.TemporaryDirectory(prefix="cellblock-test-") as folder:
        scratch = Path(folder)
        scratch.chmod(0o711)
        state_dir = Path(state_dir or scratch / "state")
        command = [binary, "serve", "--listen", "127.0.0.1:0", "--state-dir", state_dir, *flags]
        if config is not None:
            (scratch / "config.json").write_text(json.dumps(config))
            command += ["--config", scratch / "config.json"]
        environment = clean_environment(CELLBLOCK_API_KEY="e2b_" + secrets.token_hex(20)) | (env or {})
        environment = {name: value for name, value in environment.items() if value is not None}
        log_path = scratch / "log"
        with open(log_path, "w") as log:
            process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stderr=log, **popen_options)
        try:
            server = Server(_await_url(process, log_path), environment.get("CELLBLOCK_API_KEY"))
            server.process, server.state_dir, server.log_path = process, state_dir, log_path
            if binary != BINARY:
                server.contract = None  # It may be another version.
            yield server
        finally:
            _stop(process, log_path)


def _stop(process, log_path):
    process.terminate()
    try:
        process.wait(60)
    finally:
        process.kill()
    said = log_path.read_text(errors="replace")
    report = SANITIZER_REPORT.search(said)
    assert not report, said[max(report.start() - 500, 0) :][:8000]
    assert process.returncode in (0, -signal.SIGKILL), f"the server exited with {process.returncode}: {said[-3000:]}"
