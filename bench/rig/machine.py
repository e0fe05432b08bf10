"""Readings of the machine and its processes."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

# All that a process costs except page cache, which is shared and can be dropped.
HELD_MEMORY = ("AnonPages", "Shmem", "Slab", "KernelStack", "PageTables", "Percpu")


def kilobytes(path: str) -> dict[str, int]:
    return {name: int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", Path(path).read_text())}


def held_memory_mb() -> float:
    sizes = kilobytes("/proc/meminfo")
    return sum(sizes[name] for name in HELD_MEMORY) * 1024 / 1e6


def process_memory_mb(pid: int, field: str) -> float:
    return kilobytes(f"/proc/{pid}/status")[field] * 1024 / 1e6


def cpu_seconds_with_children(pid: int) -> float:
    """Of every thread of the process and of its direct children."""
    children = [child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]
    files = [file for each in (pid, *children) for file in Path(f"/proc/{each}/task").glob("*/schedstat")]
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def describe() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gb = kilobytes("/proc/meminfo")["MemTotal"] / 2**20
    linux = ".".join(platform.release().split(".")[:2])
    return f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, {memory_gb:.0f} GiB, Linux {linux}"
