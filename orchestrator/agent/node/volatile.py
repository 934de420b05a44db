"""Folders in memory, which a reboot empties: everyone's GPU leases, and this user's waiting secrets."""

from __future__ import annotations

import contextlib
import os
import stat

from orchestrator.protocol.batches import Private
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.files import names_in, private_folder, read_json, remove, write_json
from orchestrator.protocol.shipping import OWN_LEASES_FLAG
from orchestrator.protocol.trees import digest


def _shared_root() -> str:
    """Chosen by mode and not by access, so that root and other users agree.

    /run/lock comes first because systemd clears a user's files from /dev/shm at logout.
    """
    for folder in ("/run/lock", "/dev/shm"):
        with contextlib.suppress(FileNotFoundError):
            if os.stat(folder).st_mode & stat.S_IWOTH:
                return folder
    return "/tmp"


def leases_folder(home: str) -> str:
    moved = os.path.exists(f"{home}/{OWN_LEASES_FLAG}")
    folder = f"{home}/leases" if moved else f"{_shared_root()}/pct-orchestrator-leases"
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder)
        os.chmod(folder, 0o1777)
    if not stat.S_ISDIR(os.lstat(folder).st_mode):
        raise OrchestratorError(f"{folder} is not a folder.", "Remove it on the node.")
    return folder


class Secrets:
    def __init__(self, state_path: str) -> None:
        self._folder = f"{_shared_root()}/pct-orchestrator-secrets-{os.getuid()}"
        self._prefix = digest(os.fsencode(state_path))[:12]

    def keep(self, name: str, private: Private) -> None:
        write_json(f"{private_folder(self._folder)}/{self._prefix}-{name}", private, durable=False)

    def fetch(self, name: str | None) -> Private:
        nothing = Private(secrets={}, ambient=None)
        return (
            read_json(f"{private_folder(self._folder)}/{self._prefix}-{name}", nothing) if name else nothing
        )

    def keep_only(self, wanted: set[str | None]) -> None:
        for entry in names_in(self._folder):
            prefix, _, name = entry.partition("-")
            if prefix == self._prefix and name not in wanted:
                remove(f"{self._folder}/{entry}")
