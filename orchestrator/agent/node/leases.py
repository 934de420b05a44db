"""GPU leases by UUID. Each queue on the node keeps one file of them, in a folder that all can read."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import TypedDict, TypeVar

from orchestrator.agent.node.state import NodeState
from orchestrator.agent.node.volatile import leases_folder
from orchestrator.protocol.files import locked, names_in, read_json, remove, write_json
from orchestrator.protocol.records import Place, Record, gpus_held, place_of
from orchestrator.protocol.shapes import Malformed, conform

T = TypeVar("T")


class Lease(TypedDict):
    gpu: str
    run: str
    owner: str
    place: Place  # where to look to see whether the run is over


def _read_shared(path: str, shape: type[T]) -> T | None:
    """Any user can have put anything there."""
    with contextlib.suppress(OSError, Malformed):
        if stat.S_ISREG(os.lstat(path).st_mode):
            return conform(read_json(path), shape)
    return None


class Leases:
    def __init__(self, state: NodeState) -> None:
        self._state = state
        self._name = f"{state.name}.json"

    def _path(self, name: str) -> str:
        return f"{leases_folder(self._state.home)}/{name}"

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Held from reading others' leases until ours are written."""
        return locked(leases_folder(self._state.home))

    def _read(self, name: str) -> list[Lease]:
        return _read_shared(self._path(name), list[Lease]) or []

    def _unexplained(self) -> list[Lease]:
        """Ours, for runs whose records cannot be read. They stand, since the runs may well be alive."""
        unreadable = {os.path.basename(path)[:-5] for path in self._state.runs.unreadable()}
        return [lease for lease in self._read(self._name) if lease["run"] in unreadable] if unreadable else []

    def foreign(self) -> list[Lease]:
        """Those that our own records do not account for."""
        names = [name for name in names_in(leases_folder(self._state.home)) if name.endswith(".json")]
        others = [lease for name in names if name != self._name for lease in self._read(name)]
        return others + self._unexplained()

    def of(self, records: list[Record]) -> list[Lease]:
        leases = []
        for record in records:
            place = place_of(record).copy()
            place.update({"env": {}, "links": {}})
            if place["vmid"] is None and not (place["runs_dir"] or "").startswith("/"):
                # Another user's agent must not take it to mean its own home.
                place["runs_dir"] = os.path.expanduser(place["runs_dir"] or f"{self._state.home}/runs")
            leases += [
                Lease(gpu=gpu, run=record["id"], owner=record["owner"], place=place)
                for gpu in gpus_held(record)
            ]
        return leases

    def unlaunched_at_boot(self) -> dict[str, float]:
        """When each run was placed that had GPUs but had not started as this queue woke from a reboot.

        Its leases were gone meanwhile, so another queue may have given those GPUs away.
        """
        path = self._path(f"{self._name}.boot")
        if not os.path.lexists(path):
            placed = {
                record["id"]: record["placement"]["time"]
                for record in self._state.runs.active()
                if record["placement"] and record["status"] is None and gpus_held(record)
            }
            write_json(path, placed, durable=False)
        return _read_shared(path, dict[str, float]) or {}

    def publish(self, records: list[Record]) -> None:
        """Makes our file agree with the records, which are the truth."""
        self.unlaunched_at_boot()  # before anything is placed in this boot
        leases, path = self.of(records) + self._unexplained(), self._path(self._name)
        if not leases:
            remove(path)
        elif leases != self._read(self._name):
            write_json(path, leases, mode=0o644, durable=False)
