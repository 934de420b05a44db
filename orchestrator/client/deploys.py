"""`deploy`: snapshots the project and sends a target what it lacks."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Any, TypedDict

from orchestrator.client.base import Base
from orchestrator.client.links import Outage, Request, patience
from orchestrator.client.snapshot import scan, upload
from orchestrator.client.snapshot.scan import Snapshot
from orchestrator.client.snapshot.upload import FileChanged, Piece
from orchestrator.config.inventory import Target
from orchestrator.protocol.errors import ConnectionLost, SnapshotIncomplete, Unreachable
from orchestrator.protocol.parallel import all_of
from orchestrator.protocol.records import site_of
from orchestrator.protocol.shapes import conform
from orchestrator.transport import code

_INLINE_BYTES = 1 << 20
_PACK_BYTES = 1 << 20
_NAMES_AT_ONCE = 50_000
RESCANS = 3


class Deployment(TypedDict):
    snapshot: str
    targets: list[str]
    files: int
    bytes: int
    files_sent: int  # over all the targets; with `dry_run`, what would be sent
    bytes_sent: int
    sent: list[str]
    held_back: list[str]  # .env files and private keys
    dry_run: bool


class Deploys(Base):
    def deploy(self, target: str | None = None, *, dry_run: bool = False) -> Deployment:
        """Snapshots the project and sends what is missing to a target, or to each member of a group."""
        targets = self._targets(target)
        for rescans_left in reversed(range(RESCANS)):
            snapshot = self._snapshot()
            try:
                parcels = all_of(lambda found: self._send(found, snapshot, dry_run), self._distinct(targets))  # noqa: B023
                break
            except FileChanged:
                if not rescans_left:
                    raise
        snapshot.memory.save()
        files = [{piece.path for piece in parcel if piece.path} for parcel in parcels]
        return Deployment(
            snapshot=snapshot.id,
            targets=[found["place"]["target"] for found in targets],
            files=snapshot.files,
            bytes=snapshot.size,
            files_sent=sum(map(len, files)),
            bytes_sent=sum(piece.size for parcel in parcels for piece in parcel if piece.path),
            sent=sorted(set().union(*files)),
            held_back=sorted(snapshot.held_back),
            dry_run=dry_run,
        )

    def _snapshot(self) -> Snapshot:
        try:
            limit = self.inventory["max_snapshot_mb"] * 10**6
            snapshot = scan.scan_project(
                self.project, self.home, limit, self.reporter.progress, self.inventory_path
            )
        finally:
            self.reporter.progress_ended()
        if held := sorted(snapshot.held_back):
            names = ", ".join(held[:3]) + (f" and {len(held) - 3} more" if held[3:] else "")
            self.reporter.notice(
                f"Kept at home: {names}. In .orchignore, `{held[0]}` silences this and `!{held[0]}` sends "
                "it; or use --secret."
            )
        return snapshot

    def _snapshots(self, trainer: bool) -> list[Snapshot]:
        """The project's, and perhaps the bundled trainer's."""
        bundled = [scan.scan_package(os.path.dirname(code.PACKAGE), "trainer", self.home)] if trainer else []
        return [self._snapshot(), *bundled]

    def _site(self, target: Target) -> str:
        node = self.inventory["nodes"][target["node"]]
        return f"{node['user']}@{node['host']}:{node['port']} {site_of(target['place'])}"

    def _distinct(self, targets: list[Target]) -> list[Target]:
        return list({self._site(target): target for target in targets}.values())

    def _note_sent(self, target: Target, snapshot: Snapshot) -> None:
        snapshot.memory.sent[self._site(target)] = (snapshot.id, snapshot.folders)

    def _guess(
        self, target: Target, snapshots: list[Snapshot]
    ) -> tuple[dict[str, Any], bytes, list[Piece]] | None:
        """A small upload that completes the snapshots, if the target still has what we last sent it."""
        objects: list[bytes] = []
        commit, sent = [], []
        for snapshot in snapshots:
            base = snapshot.memory.sent.get(self._site(target))
            pieces = upload.pieces(snapshot, base) if base else []
            sent += pieces
            if not base or sum(piece.size for piece in sent) > _INLINE_BYTES:
                return None
            objects += [upload.read(snapshot, piece) for piece in pieces]
            commit.append([snapshot.id, base[0]])
        arguments, payload = upload.pack(objects)
        return {**arguments, "commit": commit}, payload, sent

    def _send(
        self, target: Target, snapshot: Snapshot, dry_run: bool = False, *, guess: bool = True
    ) -> list[Piece]:
        """Returns what was missing. Objects arrive whole or not at all, so a cut loses none."""
        if guess and not dry_run and (small := self._guess(target, [snapshot])):
            with contextlib.suppress(SnapshotIncomplete):
                added = set(
                    conform(self._ask_target(target, "snapshots.put", small[1], **small[0]).result, list[str])
                )
                self._note_sent(target, snapshot)
                return [piece for piece in small[2] if piece.name in added]
        pieces = upload.pieces(snapshot)
        missing = first_missing = self._missing(target, pieces)
        outage = Outage(self.reporter, patience(60))
        while not dry_run:
            try:
                self._put(target, snapshot, self._missing(target, missing) if outage.ongoing else missing)
                break
            except Unreachable as error:
                if not outage.ongoing and not isinstance(error, ConnectionLost):
                    raise
                outage.bear(error)
            finally:
                self.reporter.progress_ended()
        return first_missing

    def _missing(self, target: Target, pieces: list[Piece]) -> list[Piece]:
        missing: set[str] = set()
        for start in range(0, len(pieces), _NAMES_AT_ONCE):
            names = [piece.name for piece in pieces[start : start + _NAMES_AT_ONCE]]
            missing.update(
                conform(self._ask_target(target, "snapshots.missing", names=names).result, list[str])
            )
        return [piece for piece in pieces if piece.name in missing]

    def _put(self, target: Target, snapshot: Snapshot, pieces: list[Piece]) -> None:
        from orchestrator.protocol.copying import items

        batches = list(items.batches(pieces, lambda piece: piece.size, _PACK_BYTES))
        label = f"Sending to {target['place']['target']}"
        totals = list(itertools.accumulate(sum(piece.size for piece in batch) for batch in batches))

        def requests() -> Iterator[Request]:
            for batch in batches:
                arguments, payload = upload.pack([upload.read(snapshot, piece) for piece in batch])
                yield (
                    "container.call",
                    {"place": target["place"], "op": "snapshots.put", "args": arguments},
                    payload,
                )

        for done, _ in zip(totals, self._links.pipeline(target["node"], requests()), strict=True):
            self.reporter.progress(label, done, totals[-1])
        self._ask_target(target, "snapshots.put", sizes=[], compressed=False, commit=[[snapshot.id, None]])
        self._note_sent(target, snapshot)
