"""Removes the copies of our own code that upgrades leave in a home's `agents/`."""

from __future__ import annotations

import contextlib
import glob
import os
import time

from orchestrator.agent import crontab
from orchestrator.agent.file_trees import delete_tree, size_of_tree
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.files import names_in, read_bytes

_SETTLING_SECONDS = 3600.0  # a newer folder may still be unpacking


def _command_lines() -> list[bytes]:
    lines = []
    for pid in filter(str.isdigit, names_in("/proc")):
        with contextlib.suppress(OSError):
            lines.append(read_bytes(f"/proc/{pid}/cmdline"))
    return lines


def _mentions(home: str) -> bytes | None:
    """Text with the name of every version in use, or None if that cannot be known.

    Each process of ours has its version on its command line, and so does each schedule.
    """
    queues = glob.glob(f"{glob.escape(home)}/node-*")
    if len(queues) > 1 or not os.path.isdir("/proc"):  # machines that share a home see only their own
        return None
    lines = _command_lines()
    try:
        lines += crontab.read() if any(names_in(f"{queue}/schedules/active") for queue in queues) else []
    except OrchestratorError:
        return None
    # Again, for a process that started another and left while the first list was read.
    return b"\n".join(lines + _command_lines())


def remove_unused(home: str, dry_run: bool) -> int:
    """Returns their bytes. A laptop that still has such a version sends it again."""
    folder, freed = f"{home}/agents", 0
    mentions = _mentions(home)
    if mentions is None:
        return 0
    for version in names_in(folder):
        path = f"{folder}/{version}"
        with contextlib.suppress(FileNotFoundError):  # another `gc` took it
            if os.fsencode(version) in mentions or os.stat(path).st_mtime > time.time() - _SETTLING_SECONDS:
                continue
            size = size_of_tree(path)
            if not dry_run:
                # Or an interruption would leave half of it, which would pass for the whole.
                os.rename(path, doomed := f"{folder}/tmp{os.urandom(6).hex()}")
                delete_tree(doomed)
            freed += size
    return freed
