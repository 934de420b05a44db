"""Runs as last seen, and the ends of their logs, for when a node cannot be reached."""

from __future__ import annotations

import contextlib
import json
import os
from typing import cast

from orchestrator.protocol.endpoints import Endpoint
from orchestrator.protocol.files import names_in, read_bytes, read_json, remove, write_atomically
from orchestrator.protocol.references import Match, Who
from orchestrator.protocol.trees import digest
from orchestrator.protocol.views import Run, is_finished

_MAX_RUNS = 500


class RunCache:
    def __init__(self, home: str, node: Endpoint) -> None:
        login = json.dumps([node["host"], node["port"], node["user"]])
        self._folder = f"{home}/cache/runs/{digest(login.encode())[:16]}"

    def _write(self, name: str, data: bytes) -> None:
        with contextlib.suppress(OSError):  # a full laptop must not hide a run
            with contextlib.suppress(FileNotFoundError):
                if read_bytes(f"{self._folder}/{name}") == data:
                    return
            os.makedirs(self._folder, 0o700, exist_ok=True)
            write_atomically(f"{self._folder}/{name}", data, durable=False)

    def put(self, run: Run) -> Run:
        self._write(f"{run['id']}.{'done' if is_finished(run) else 'live'}", json.dumps(run).encode())
        if is_finished(run):
            remove(f"{self._folder}/{run['id']}.live")
        return run

    def refresh(self, runs: list[Run]) -> None:
        """Takes a listing that has every unfinished run, so any other that we thought unfinished is not."""
        listed, names = {run["id"] for run in runs}, names_in(self._folder)
        for run in runs[:_MAX_RUNS]:
            self.put(run)
        for name in names:
            if name.endswith(".live") and name[:-5] not in listed:
                remove(f"{self._folder}/{name}")
        if len(names) > 3 * _MAX_RUNS:
            for run in self.runs()[:-_MAX_RUNS]:
                self.forget(run["id"])

    def forget(self, run_id: str) -> None:
        for ending in ("live", "done", "log"):
            remove(f"{self._folder}/{run_id}.{ending}")

    def get(self, run_id: str) -> Run | None:
        path = f"{self._folder}/{run_id}"
        for ending in ("done", "live") if run_id.isalnum() else ():
            run = read_json(f"{path}.{ending}")
            # Not one that is damaged, or that an older version wrote with fewer fields.
            if isinstance(run, dict) and run.keys() >= Run.__annotations__.keys():
                return cast(Run, {**run, "stale": True})
        return None

    def runs(self) -> list[Run]:
        ids = {name[:-5] for name in names_in(self._folder) if name.endswith((".live", ".done"))}
        return sorted(filter(None, map(self.get, ids)), key=lambda run: run["created"])

    def find(self, reference: str, who: Who) -> list[Match]:
        """What the node would have answered, as far as we know."""
        matches = []
        for run in self.runs():
            mine = (run["owner"], run["project"]) == (who["owner"], who["project"])
            named = mine and (run["name"] == reference or (reference == "last" and not run["sweep"]))
            if named or run["id"].startswith(reference):
                rank = 0 if run["id"] == reference else 1 if named else 2
                matches.append(Match(id=run["id"], kind="run", rank=rank, created=run["created"]))
        return matches

    def put_ending(self, run_id: str, data: bytes) -> None:
        self._write(f"{run_id}.log", data)

    def ending(self, run_id: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return read_bytes(f"{self._folder}/{run_id}.log")
        return None

    def with_endings(self) -> list[str]:
        return [name[:-4] for name in names_in(self._folder) if name.endswith(".log")]
