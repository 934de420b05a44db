"""Measures and deletes folders. Nothing here follows a link."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat

from orchestrator.protocol.files import read_bytes


def size_of_tree(path: str) -> int:
    total, pending = 0, [path]
    while pending:
        with contextlib.suppress(OSError):
            status = os.lstat(path := pending.pop())
            if stat.S_ISDIR(status.st_mode):
                pending += [f"{path}/{name}" for name in os.listdir(path)]
            elif stat.S_ISREG(status.st_mode):
                total += status.st_size
    return total


def mount_points() -> list[str]:
    """Deleting would reach into one as into any folder."""
    with contextlib.suppress(FileNotFoundError):
        fields = (line.split()[1] for line in read_bytes("/proc/self/mounts").splitlines())
        return [
            os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), f)) for f in fields
        ]
    return []


def delete_tree(path: str) -> None:
    if os.getuid():  # a job may have made its folders read-only, which stops anyone but root
        for folder, inner, _ in os.walk(path):
            for name in inner:
                with contextlib.suppress(OSError):
                    if not os.path.islink(f"{folder}/{name}"):
                        os.chmod(f"{folder}/{name}", 0o700)
    shutil.rmtree(path, ignore_errors=True)
