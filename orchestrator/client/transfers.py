"""`pull` and `push`."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypedDict

from orchestrator.client.base import Base, RunLike
from orchestrator.client.links import Outage, patience
from orchestrator.client.results.container import Container
from orchestrator.protocol.errors import ConnectionLost, NotFound, OrchestratorError, Unreachable, UsageError
from orchestrator.protocol.files import locked
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.records import Record, place_of
from orchestrator.protocol.trees import digest
from orchestrator.protocol.views import view

if TYPE_CHECKING:
    from orchestrator.client.results.routes import Route

DEFAULT_FOLDER = "pulled"
_PAUSES_SECONDS = (0.2, 0.5, 1.0)  # between tries at files that are being written
_PATIENCE_SECONDS = 60.0


class Transfer(TypedDict):
    run: str | None
    target: str
    destination: str  # the folder that the paths below are in
    files: int  # that are now the same at both ends
    bytes: int
    files_sent: int
    bytes_sent: int
    sent: list[str]
    kept: list[str]  # not replaced: the destination has something of its own there
    busy: list[str]  # not copied: they were being written
    skipped: list[str]  # not copied: links out of the folder; in a pull, .git and code that differs here


class TransferIncomplete(OrchestratorError):
    """Some files were not copied. `transfer` says which; all the others were."""

    def __init__(self, message: str, hint: str, transfer: Transfer) -> None:
        super().__init__(message, hint)
        self.transfer = transfer


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:5]) + (f" and {len(paths) - 5:,} more" if paths[5:] else "")


class Transfers(Base):
    def pull(
        self,
        run: RunLike = "last",
        path: str | None = None,
        *,
        output: str | os.PathLike[str] | None = None,
        force: bool = False,
        target: str | None = None,
    ) -> Transfer:
        """Fetches what the job made, or a path or glob of that, into `output` or else pulled/ID.

        Files that were edited here are kept, unless `force`, and TransferIncomplete is raised at the end.
        """
        if path and (os.path.isabs(path) or "\0" in path):
            raise UsageError(
                f"{path!r} is not a path in the run's working folder.", "Give it from where the job started."
            )
        node, reference = self._locate(run, target)
        record, outputs = self._ask_with_record(node, reference, "transfers.outputs", pattern=path)
        if not view(record)["started"]:
            raise NotFound(
                f"Run {record['id']} has not started.", f"`orchestrator show {record['id']}` says why."
            )
        chosen = os.path.expanduser(output) if output else f"{DEFAULT_FOLDER}/{record['id']}"
        folder = os.path.realpath(os.path.join(self.cwd, chosen))
        if os.path.exists(folder) and not os.path.isdir(folder):
            raise UsageError(f"{chosen} is not a folder.", "-o names the folder to pull into.")
        if not output and not os.path.lexists(parent := os.path.join(self.cwd, DEFAULT_FOLDER)):
            os.makedirs(parent, exist_ok=True)
            with open(f"{parent}/.gitignore", "w") as file:  # or the next snapshot would carry it all back
                file.write("*\n")
        done = self._pull_one(node, record, path, folder, force, outputs)
        for node, member in self._other_members(record):
            subfolder = f"_members/{member['job']['gang'] and member['job']['gang']['rank']}"
            more = self._pull_one(node, member, path, f"{folder}/{subfolder}", force)
            for count in ("files", "bytes", "files_sent", "bytes_sent"):
                done[count] += more[count]
            for paths in ("sent", "kept", "busy", "skipped"):
                done[paths] += [f"{subfolder}/{name}" for name in more[paths]]
        if path and not (done["files"] or done["kept"] or done["busy"] or done["skipped"] or done["sent"]):
            raise NotFound(
                f"Run {record['id']} made nothing at {path}.",
                "Without a path, `pull` fetches all that it made. `checkout` restores its code.",
            )
        return self._concluded(done, needs_all=bool(path))

    def _pull_one(
        self,
        node: str,
        record: Record,
        path: str | None,
        folder: str,
        force: bool,
        outputs: Reply | None = None,
    ) -> Transfer:
        from orchestrator.client.results import routes

        container = Container(self._links, node, place_of(record))
        route = routes.from_run(
            container, record["id"], path, outputs, folder, self.home, self.reporter.notice
        )
        return self._copy(route, record["id"], container.place["target"], force)

    def _other_members(self, record: Record) -> Iterator[tuple[str, Record]]:
        """Of a job that spans containers, where each may hold a shard of the checkpoint."""
        if record["job"]["gang"]:
            from orchestrator.client import gangs

            for node, run_id in gangs.members(self, view(record)):
                member = self._record(node, run_id)
                if run_id != record["id"] and member["status"] and member["status"]["started"]:
                    yield node, member

    def push(
        self,
        source: str | os.PathLike[str],
        destination: str,
        *,
        force: bool = False,
        target: str | None = None,
    ) -> Transfer:
        """Copies a file or folder to `destination` on the target, or into it if that ends with a slash.

        Files there that no push wrote, or that changed since, are kept as in `pull`.
        """
        from orchestrator.client.results import routes

        typed = os.path.expanduser(source)
        full = os.path.join(self.cwd, typed)
        if not typed or not (os.path.isfile(full) or os.path.isdir(full)):
            raise UsageError(f"There is no file or folder {typed!r} to push.", "Check the path.")
        if not destination or "\0" in destination:
            raise UsageError(
                f"{destination!r} is not a destination.", "Give a path on the target: /data/corpus"
            )
        if os.path.basename(full) in (".", ".."):
            full += "/"
        chosen = self._target(target)
        route = routes.to_target(
            Container(self._links, chosen["node"], chosen["place"]), full, destination, force
        )
        return self._concluded(self._copy(route, None, chosen["place"]["target"], force), needs_all=True)

    def _copy(self, route: Route, run: str | None, target: str, force: bool) -> Transfer:
        from orchestrator.client.results.copier import Copier
        from orchestrator.protocol.copying.items import link_stays_inside

        label = f"Pulling {run}" if run else f"Pushing to {target}"
        copier = Copier(force, lambda done, total: self.reporter.progress(label, done, total))
        outage, pauses = Outage(self.reporter, patience(_PATIENCE_SECONDS)), list(_PAUSES_SECONDS)
        os.makedirs(locks := f"{self.home}/cache/copies", exist_ok=True)
        # The same copy twice at once would share its partial files.
        with locked(f"{locks}/{digest(repr((target, route.key)).encode())}"):
            is_first = True
            while True:
                try:
                    listing = route.list(is_first)
                    listed, is_first = listing.items, False
                    skipped = {
                        item["path"]
                        for item in listed
                        if (item["kind"] == "link" and not link_stays_inside(item["path"], item["source"]))
                        # Git would run hooks that a container put there.
                        or (run and ".git" in item["path"].lower().split("/"))
                    }
                    listed = [item for item in listed if item["path"] not in skipped]
                    sent_before = copier.bytes_sent
                    try:
                        idle = [item for item in listed if item["path"] not in listing.busy]
                        copier.copy(listing.source, listing.sink, idle, listing.surveyed)
                    finally:
                        self.reporter.progress_ended()
                        if copier.bytes_sent > sent_before:
                            outage.end()
                except Unreachable as error:
                    if not outage.ongoing and not isinstance(error, ConnectionLost):
                        raise
                    outage.bear(error)
                    continue
                left = [item["path"] for item in listed if not copier.is_dealt_with(item)]
                if not (left and pauses):
                    break
                time.sleep(pauses.pop(0))
        own_code = {item["path"] for item in listed if item["is_code"]} & copier.kept
        return Transfer(
            run=run,
            target=target,
            destination=listing.root,
            files=len(copier.done),
            bytes=sum(item["size"] for item in copier.done.values()),
            files_sent=len(copier.copied),
            bytes_sent=copier.bytes_sent,
            sent=sorted(copier.copied),
            kept=sorted(copier.kept - own_code),
            busy=left,
            skipped=sorted(skipped | own_code),
        )

    def _concluded(self, done: Transfer, needs_all: bool) -> Transfer:
        if done["skipped"]:
            self.reporter.notice(
                "Left out, as links that lead elsewhere, as git's own, or as code that differs here: "
                f"{_some(done['skipped'])}."
            )
        busy = f"Still being written, so not copied: {_some(done['busy'])}."
        if done["busy"] and (done["kept"] or not needs_all):
            self.reporter.notice(busy)
        if done["kept"]:
            raise TransferIncomplete(
                f"Not replaced, since {done['destination']} has its own: {_some(done['kept'])}.",
                "Choose another folder, or add --force. That replaces files, never folders or links to them.",
                done,
            )
        if done["busy"] and needs_all:
            raise TransferIncomplete(busy, "Try again when the writer has finished.", done)
        return done
