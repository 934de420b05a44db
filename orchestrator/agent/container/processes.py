"""The process table, from /proc. Without one (macOS) every list here is empty."""

from __future__ import annotations

import contextlib
import os
import re
from typing import NamedTuple

from orchestrator.protocol.files import names_in, read_bytes

_RUN_MARK = re.compile(rb"(?:^|\0)ORCHESTRATOR_RUN_ID=([^\0]*)")


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    cpu_seconds: float  # its own, and that of the children it has waited for


def table() -> list[Process]:
    """Every live process. Zombies hold nothing, so they do not count."""
    found, tick = [], os.sysconf("SC_CLK_TCK")
    for entry in filter(str.isdigit, names_in("/proc")):
        with contextlib.suppress(OSError, IndexError):
            head, _, tail = read_bytes(f"/proc/{entry}/stat").rpartition(b") ")
            fields = tail.split()
            # A leader shows as a zombie while its other threads still run.
            if fields[0] != b"Z" or int(fields[17]) > 1:
                name = os.fsdecode(head.partition(b"(")[2])
                found.append(Process(int(entry), int(fields[1]), name, sum(map(int, fields[11:15])) / tick))
    return found


def descendants(ancestor: int) -> list[Process]:
    """Parents come before their children."""
    children: dict[int, list[Process]] = {}
    for process in table():
        children.setdefault(process.parent, []).append(process)
    found = children.pop(ancestor, [])
    for process in found:
        found.extend(children.pop(process.pid, []))
    return found


def by_run() -> dict[str, list[Process]]:
    """Each run's processes, known by their environment, for when there is no supervisor to ask."""
    found: dict[str, list[Process]] = {}
    for process in table():
        with contextlib.suppress(OSError):
            if mark := _RUN_MARK.search(read_bytes(f"/proc/{process.pid}/environ")):
                found.setdefault(os.fsdecode(mark[1]), []).append(process)
    return found


def of_run(run_id: str) -> list[Process]:
    return by_run().get(run_id, [])


def send(pid: int, signal_number: int) -> bool:
    """Signals a process, or a group if `pid` is negative. False if it is gone."""
    try:
        os.kill(pid, signal_number)
    except (ProcessLookupError, PermissionError):
        return False
    return True
