"""What a broker holds, and killing its kernels, its templates and its spawner."""

from __future__ import annotations

import collections
import contextlib
import os
import random
import re
import signal
from pathlib import Path


def read(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""


def status(pid: int, field: str) -> list[str]:
    return next((line.split()[1:] for line in read(pid, "status").splitlines() if line.startswith(f"{field}:")), [])


def descendants(pid: int) -> list[int]:
    children = [int(child) for child in read(pid, f"task/{pid}/children").split()]
    return children + [later for child in children for later in descendants(child)]


def descends_from(pid: int, ancestor: int) -> bool:
    while pid not in (0, ancestor):
        pid = int((status(pid, "PPid") or ["0"])[0])
    return pid == ancestor


def depth_below(pid: int, broker: int) -> int:
    """How many pid namespaces down it is: 1 beside the spawner, 2 in a sandbox."""
    return len(status(pid, "NSpid")) - len(status(broker, "NSpid"))


def kill_python(broker: int, depth: int, chance: random.Random) -> bool:
    """Kills one of the broker's own kernels (depth 2) or its template (depth 1)."""
    candidates = descendants(broker)
    chance.shuffle(candidates)
    for pid in candidates:
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            # The checks come after the descriptor, so that a reused pid cannot be hit.
            handle = os.pidfd_open(pid)
            try:
                if (
                    "launch.py" in read(pid, "cmdline")
                    and depth_below(pid, broker) == depth
                    and descends_from(pid, broker)
                ):
                    signal.pidfd_send_signal(handle, signal.SIGKILL)
                    return True
            finally:
                os.close(handle)
    return False


def kill_spawner(broker: int) -> None:
    children = [int(child) for child in read(broker, f"task/{broker}/children").split()]
    (spawner,) = (pid for pid in children if read(pid, "cmdline").startswith("cellblock-spawner"))
    os.kill(spawner, signal.SIGKILL)


def cgroup_count(sandboxed: int) -> int:
    """The groups beside that of one sandbox, in each hierarchy that has such."""
    count = 0
    for line in set(read(sandboxed, "cgroup").splitlines()) - set(read(os.getpid(), "cgroup").splitlines()):
        _, controllers, path = line.split(":", 2)
        count += sum(entry.is_dir() for entry in Path("/sys/fs/cgroup", controllers, path[1:]).parent.iterdir())
    return count


def descriptors(pid: int) -> collections.Counter[str]:
    """By what they lead to, with numbers left out."""
    kinds: collections.Counter[str] = collections.Counter()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            kinds[re.sub(r"[0-9a-f]{8,}|\d+", "N", os.readlink(link))] += 1
    return kinds


def levels(broker: int) -> dict[str, int]:
    family = descendants(broker)
    helpers = [pid for pid in family if read(pid, "cmdline").startswith("cellblock-spawner")]
    return {
        "Descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in [broker, *helpers]),
        "Processes": len(family),
        "Mounts": sum(len(read(pid, "mountinfo").splitlines()) for pid in [broker, *helpers]),
        "cgroups": cgroup_count(next(pid for pid in family if depth_below(pid, broker) == 2)),
    }
