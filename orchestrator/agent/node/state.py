"""The node's files: the only place where intent lives. Writers hold `lock()`; readers need not."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from typing import Any, Generic, TypeVar, cast

from orchestrator.agent.watcher import WRITTEN, Watch
from orchestrator.protocol.batches import Batch, Schedule
from orchestrator.protocol.errors import NotFound, OrchestratorError
from orchestrator.protocol.files import locked, names_in, read_bytes, read_json, remove, size_of, write_json
from orchestrator.protocol.records import SCHEMA, Identity, Record
from orchestrator.protocol.shapes import conform
from orchestrator.protocol.trees import digest

Item = TypeVar("Item", bound=Identity)


def append_line(path: str, line: str) -> None:
    with open(path, "a+b") as file:
        size = file.tell()
        # A crash or a full disk can cut a line short. It must not swallow the next one.
        torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write((b"\n" if torn else b"") + line.encode() + b"\n")


class Shelf(Generic[Item]):
    """Records of one kind. Those that need nothing more are moved aside, so that they slow nothing."""

    def __init__(self, folder: str, shape: type[Item], journal: str) -> None:
        self._active, self._finished = f"{folder}/active", f"{folder}/finished"
        self._shape = shape
        self._journal = journal
        self._cache: dict[str, tuple[tuple[int, int, int], Item | None]] = {}
        for path in (self._active, self._finished):
            os.makedirs(path, exist_ok=True)

    def _read(self, path: str) -> Item:
        data = read_bytes(path)
        try:
            value = json.loads(data)
            if value["schema"] > SCHEMA:
                raise OrchestratorError(
                    f"{path} was written by a newer version.", "Upgrade pct-orchestrator."
                )
            return conform(value, self._shape, path)
        except (ValueError, KeyError, TypeError):
            raise OrchestratorError(
                f"The record {path} is damaged.", "Mend or delete it on the node."
            ) from None

    def get(self, item_id: str) -> Item:
        """A copy that the caller may change."""
        # Active twice, in case it moves back while we look.
        for folder in (self._active, self._finished, self._active) if item_id.isalnum() else ():
            with contextlib.suppress(FileNotFoundError):
                return self._read(f"{folder}/{item_id}.json")
        raise NotFound(f"There is no record of {item_id}.", "`orchestrator ps --all` lists the runs.")

    def find(self, item_id: str) -> Item | None:
        """As `get`, but None if it is missing or unreadable."""
        with contextlib.suppress(OrchestratorError):
            return self.get(item_id)
        return None

    def is_active(self, item_id: str) -> bool:
        return os.path.exists(f"{self._active}/{item_id}.json")

    def exists(self, item_id: str) -> bool:
        return self.is_active(item_id) or os.path.exists(f"{self._finished}/{item_id}.json")

    def _scan(self) -> dict[str, tuple[tuple[int, int, int], Item | None]]:
        fresh = {}
        for name in names_in(self._active):
            if name.endswith(".json"):
                with contextlib.suppress(FileNotFoundError):
                    found = os.stat(f"{self._active}/{name}")
                    stamp = (found.st_ino, found.st_mtime_ns, found.st_size)
                    entry = self._cache.get(name)
                    if entry is None or entry[0] != stamp:
                        try:
                            entry = (stamp, self._read(f"{self._active}/{name}"))
                        except OrchestratorError:
                            entry = (stamp, None)
                    fresh[name] = entry
        self._cache = fresh
        return fresh

    def active(self) -> list[Item]:
        """Oldest first. These are shared: change only what `get` returns."""
        items = [item for _, item in self._scan().values() if item]
        return sorted(items, key=lambda item: (item["created"], item["id"]))

    def unreadable(self) -> list[str]:
        """Files of active records that are damaged, or belong to a newer version."""
        return [f"{self._active}/{name}" for name, (_, item) in self._scan().items() if item is None]

    def finished_ids(self) -> list[str]:
        return [name[:-5] for name in names_in(self._finished) if name.endswith(".json")]

    def save(self, item: Item) -> None:
        """Writes a record, which makes it active."""
        path = f"{self._active}/{item['id']}.json"
        # Inodes are reused and clocks are coarse, so readers' caches need a time that surely differs.
        earlier = os.stat(path).st_mtime_ns if os.path.exists(path) else 0
        write_json(path, item)
        if os.stat(path).st_mtime_ns <= earlier:
            os.utime(path, ns=(earlier + 1, earlier + 1))
        remove(f"{self._finished}/{item['id']}.json")
        self._changed(item["id"])

    def finish(self, item: Item) -> None:
        write_json(f"{self._finished}/{item['id']}.json", item)
        remove(f"{self._active}/{item['id']}.json")
        self._changed(item["id"])

    def delete(self, item_id: str) -> None:
        for folder in (self._active, self._finished):
            remove(f"{folder}/{item_id}.json")
        self._changed(item_id)

    def _changed(self, item_id: str) -> None:
        with contextlib.suppress(OSError):  # only a wake-up call: watchers also look by themselves
            append_line(self._journal, item_id)


def _machine() -> str:
    """Machines that share a home folder over NFS must not share a queue."""
    with contextlib.suppress(OSError):
        return read_bytes("/etc/machine-id").decode().strip()[:8] or "0"
    return "0"


class NodeState:
    def __init__(self, home: str) -> None:
        self.home = home
        self.path = f"{home}/node-{_machine()}"
        self.name = f"{os.getuid()}-{digest(os.fsencode(self.path))[:12]}"  # among the node's queues
        self.journal = f"{self.path}/changes.log"
        self.history = f"{self.path}/history.jsonl"
        self.runs = Shelf(f"{self.path}/runs", Record, self.journal)
        self.batches = Shelf(f"{self.path}/batches", Batch, self.journal)
        self.schedules = Shelf(f"{self.path}/schedules", Schedule, self.journal)
        self.outbox, self.webhooks = f"{self.path}/outbox", f"{self.path}/webhooks"
        self.trials, self.extracts = f"{self.path}/trials", f"{self.path}/extracts"
        for folder in (self.outbox, self.webhooks, self.trials, self.extracts):
            os.makedirs(folder, exist_ok=True)
        open(self.journal, "ab").close()
        self.changes: list[Watch] = [(self.journal, WRITTEN)]
        self._held = threading.local()

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Excludes other threads and processes. A thread may take it again."""
        if getattr(self._held, "yes", False):
            yield
            return
        with locked(self.path):
            self._held.yes = True
            try:
                yield
            finally:
                self._held.yes = False

    def cursor(self) -> int:
        return size_of(self.journal)

    def note(self, name: str) -> dict[str, Any]:
        """A small file of the scheduler's own, which it can do without."""
        value = read_json(f"{self.path}/{name}.json")
        return cast("dict[str, Any]", value) if isinstance(value, dict) else {}

    def keep_note(self, name: str, value: dict[str, Any]) -> None:
        if value != self.note(name):
            write_json(f"{self.path}/{name}.json", value, durable=False)

    def log_ending(self, run_id: str) -> str:
        return f"{self.extracts}/{run_id}.log"

    def curve(self, run_id: str) -> str:
        return f"{self.extracts}/{run_id}.curve.json"

    def has_work(self) -> bool:
        return bool(self.runs.active() or self.batches.active() or names_in(self.outbox))
