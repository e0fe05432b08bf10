"""The broker under test, across its deaths, and the faults that are dealt to it as the calls go by."""

from __future__ import annotations

import collections
import contextlib
import random
import re
import signal
import threading
from collections.abc import Callable
from pathlib import Path

from rig.broker import Broker, serve

from . import processes

POOL = 4
BROKER_FAILED = 125
# The replies kept for retries fill up to their limit, which is lowered so that this is soon over.
CONFIG = {"sandboxes": {"pool": POOL}, "requests": {"replay_mb": 1}}
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:|Assertion .* failed")


class Stage:
    broker: Broker

    def __init__(self, python: str, state: Path) -> None:
        self.python, self.state = python, state
        self.calls = 0
        self.counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        self.faults: list[str] = []
        self.epoch = 0  # Odd from just before a broker's death until the next one serves.
        self.changed = threading.Condition()
        self.running = contextlib.ExitStack()

    def count(self, group: str, name: str) -> None:
        with self.changed:
            self.counts[group][name] += 1
            self.calls += group == "Calls"

    def tally(self) -> list[list[str]]:
        return [
            [group, ", ".join(f"{name} {count:,}" for name, count in counts.most_common())]
            for group, counts in self.counts.items()
        ]

    def report(self, fault: str) -> None:
        self.faults.append(fault)
        print(f"After {self.calls:,} calls: {fault[:2000]}", flush=True)

    def await_service(self) -> int:
        with self.changed:
            if not self.changed.wait_for(lambda: self.epoch % 2 == 0, 120):
                raise RuntimeError("the broker did not come back")
            return self.epoch

    def start(self) -> None:
        self.broker = self.running.enter_context(serve(self.python, CONFIG, self.state))

    def await_exit(self, expected_status: int) -> None:
        status = self.broker.process.wait(120)
        with self.broker.log.open(errors="replace") as log:
            report = next(filter(SANITIZER_REPORT.search, log), "")
            if report or status != expected_status:
                self.report(f"the broker exited with {status}: {report}{log.read(2000)}")
        self.running.close()

    def stop(self) -> None:
        self.broker.process.terminate()
        self.await_exit(0)

    def replace_broker(self, kill: Callable[[], object], expected_status: int) -> bool:
        self.epoch += 1
        kill()
        self.await_exit(expected_status)
        self.start()
        with self.changed:
            self.epoch += 1
            self.changed.notify_all()
        return True

    def kill(self, victim: str, chance: random.Random) -> bool:
        """False if there is none just now."""
        if victim == "brokers":
            return self.replace_broker(self.broker.process.kill, -signal.SIGKILL)
        if victim == "spawners":
            return self.replace_broker(lambda: processes.kill_spawner(self.broker.pid), BROKER_FAILED)
        return processes.kill_python(self.broker.pid, 1 if victim == "templates" else 2, chance)
