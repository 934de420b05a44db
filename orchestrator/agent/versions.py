"""Removes the copies of our own code that upgrades leave in a home's `agents/`."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os
import time
from collections.abc import Iterator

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


@contextlib.contextmanager
def _unless_held(folder: str) -> Iterator[None]:
    """Unlike `files.locked`, it makes no file in the place of a folder that has just gone."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def remove_unused(home: str, dry_run: bool) -> int:
    """Returns their bytes. A laptop that still has such a version sends it again."""
    folder, freed = f"{home}/agents", 0
    mentions = _mentions(home)
    if mentions is None:
        return 0
    for version in names_in(folder):
        path = f"{folder}/{version}"
        # Another `gc` may have taken it, or a process that we cannot see may hold it.
        with contextlib.suppress(OSError), _unless_held(path):
            if os.fsencode(version) in mentions or os.stat(path).st_mtime > time.time() - _SETTLING_SECONDS:
                continue
            size = size_of_tree(path)
            if not dry_run:
                # Or an interruption would leave half of it, which would pass for the whole.
                os.rename(path, doomed := f"{folder}/tmp{os.urandom(6).hex()}")
                delete_tree(doomed)
            freed += size
    return freed
