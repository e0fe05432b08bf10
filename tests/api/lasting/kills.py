"""Kills a broker at random moments while it saves, and checks what the next one brings back.

For a long run, from the project's root: PYTHONPATH=tests python3 tests/api/lasting/kills.py 200
"""

import argparse
import collections
import contextlib
import http.client
import random
import tempfile
import threading
import time
from pathlib import Path

from api.lasting.support import LEAN

import harness

# Each step leaves its number in a small variable, a large one and a file.
STEP = "n = {n}; large = bytearray([n % 256]) * 3_000_000; _ = open('f', 'w').write(f'{{n}} ' * 100_000)"
VARIABLES = "n if large == bytearray([n % 256]) * 3_000_000 else 'mixed'"


class Steps:
    """Changes the sandbox and puts it to sleep, over and over, until its broker is killed."""

    def __init__(self):
        self.begun = self.answered = self.saved = 0

    def take(self, sandbox):
        self.begun += 1
        assert sandbox.run(STEP.format(n=self.begun)).error is None
        self.answered = self.begun
        sandbox.post("sleep")
        self.saved = self.begun

    def check(self, sandbox):
        reply = sandbox.run(VARIABLES)
        assert "load_failed" not in reply.notice_codes, reply
        status, content = sandbox.get("f")
        [in_file] = set(map(int, content.split()))
        assert status == 200 and content == b"%d " % in_file * 100_000 and self.saved <= in_file <= self.begun
        assert in_file >= self.answered or "files_outdated" in reply.notice_codes, reply
        if reply.error is None:
            assert self.answered <= int(reply.text) <= self.begun and not reply.state_lost, reply
            return "current"
        assert reply.error_name == "NameError" and reply.state_lost and self.saved < self.begun, reply
        sandbox.post("contexts/python/restore")
        assert self.saved <= int(sandbox.run(VARIABLES).text) <= self.begun
        return "restored when asked"


def kill_during_saves(binary, state_dir, kills, chance):
    steps, outcomes = Steps(), collections.Counter()
    for number in range(kills + 1):
        with harness.start_server(config=LEAN, state_dir=state_dir, binary=binary) as server:
            sandbox = harness.Sandbox(server, "default")
            if number > 0:
                outcomes[steps.check(sandbox)] += 1
            if number == kills:
                break
            began = time.monotonic()
            steps.take(sandbox)
            threading.Timer(chance.uniform(0, 2 * (time.monotonic() - began)), server.process.kill).start()
            with contextlib.suppress(OSError, http.client.HTTPException):
                while True:
                    steps.take(sandbox)
            server.process.wait(60)
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kills", type=int)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o711)
        print(
            dict(kill_during_saves(harness.BINARY, Path(folder, "state"), options.kills, random.Random(options.seed)))
        )
