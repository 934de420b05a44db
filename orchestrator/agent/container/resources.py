"""Disk, CPU and memory, as a container sees them."""

from __future__ import annotations

import contextlib
import math
import os
import re
import shutil
import sys
from collections.abc import Iterator

from orchestrator.protocol.files import read_bytes

_LOW_DISK_BYTES = 1 << 30
_LOW_DISK_SHARE = 0.05


def disk(path: str) -> tuple[int, bool]:
    """Free bytes where `path` is or will be, and whether that is low: under both 1 GiB and 5%."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    usage = shutil.disk_usage(path)
    return usage.free, usage.free < min(_LOW_DISK_BYTES, usage.total * _LOW_DISK_SHARE)


def _cgroup_files(controller: str, name: str) -> Iterator[str]:
    """That file's text in our cgroup and each one above it. Version 2 has the controller ""."""
    with contextlib.suppress(FileNotFoundError):
        for line in read_bytes("/proc/self/cgroup").decode().splitlines():
            _, controllers, path = line.split(":", 2)
            parts = path.rstrip("/").split("/") if controller in controllers.split(",") else []
            for depth in range(len(parts), 0, -1):
                with contextlib.suppress(OSError):
                    yield read_bytes(f"/sys/fs/cgroup/{controller}{'/'.join(parts[:depth])}/{name}").decode()


def oom_kills() -> int:
    for text in (*_cgroup_files("", "memory.events"), *_cgroup_files("memory", "memory.oom_control")):
        if found := re.search(r"^oom_kill (\d+)", text, re.MULTILINE):
            return int(found[1])
    return 0


def cpus() -> int:
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for text in _cgroup_files("", "cpu.max"):
        quota, period = text.split()
        if quota != "max":
            count = min(count, math.ceil(int(quota) / int(period)))
    return count
