"""The snapshots that each queue has asked for, so that one login's `gc` spares those of another."""

from __future__ import annotations

import contextlib
import os
import time

from orchestrator.agent.container.store import SETTLING_SECONDS, Store
from orchestrator.protocol.files import names_in


class Pins:
    """One queue's. Each is an empty file."""

    def __init__(self, store: Store, queue: str) -> None:
        self._root = f"{store.path}/pins"
        self._queue = queue
        self._folder = f"{self._root}/{queue}"

    def add(self, snapshots: list[str]) -> None:
        with contextlib.suppress(OSError):  # a full disk pauses the queue, and refuses no run
            os.makedirs(self._folder, exist_ok=True)
            for snapshot in filter(str.isalnum, snapshots):
                open(f"{self._folder}/{snapshot}", "wb").close()

    def keep_only(self, needed: list[str]) -> None:
        """A recent one stays too: its submission may be under way, and on no record yet."""
        for snapshot in set(names_in(self._folder)) - set(needed):
            with contextlib.suppress(FileNotFoundError):
                if os.stat(path := f"{self._folder}/{snapshot}").st_mtime < time.time() - SETTLING_SECONDS:
                    os.unlink(path)

    def of_others(self) -> set[str]:
        others = set(names_in(self._root)) - {self._queue}
        return {snapshot for queue in others for snapshot in names_in(f"{self._root}/{queue}")}
