"""What earlier copies left in one folder, so that an edit made since is told from an old version."""

from __future__ import annotations

import contextlib
import json
import os
from typing import NamedTuple

from orchestrator.protocol.files import locked, read_bytes, write_atomically
from orchestrator.protocol.trees import digest


class Delivery(NamedTuple):
    path: str
    version: str | None  # which source it was, if its stamp could be trusted
    stamp: str
    whole: str


def _lines(deliveries: list[Delivery]) -> bytes:
    # The line break comes first, so that a line cut short by a crash does not swallow the next.
    return b"\n" + json.dumps(deliveries).encode()


class Ledger:
    """Losing it costs time, and makes every file that differs look like an edit."""

    def __init__(self, home: str, root: str) -> None:
        self._folder = f"{home}/ledgers"
        self._path = f"{self._folder}/{digest(os.fsencode(root))}.jsonl"
        os.makedirs(self._folder, exist_ok=True)

    def load(self) -> dict[str, Delivery]:
        every: list[Delivery] = []
        with locked(self._folder), contextlib.suppress(FileNotFoundError):
            for line in read_bytes(self._path).splitlines():
                with contextlib.suppress(ValueError, TypeError):
                    every += [Delivery(*fields) for fields in json.loads(line)]
            if len(every) > 2 * len(latest := {delivery.path: delivery for delivery in every}) + 100:
                write_atomically(self._path, _lines(list(latest.values())), durable=False)
            return latest
        return {}

    def add(self, deliveries: list[Delivery]) -> None:
        if deliveries:
            with locked(self._folder), open(self._path, "ab") as file:
                file.write(_lines(deliveries))
