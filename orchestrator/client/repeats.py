"""`rerun`, `checkout` and `diff`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypedDict

from orchestrator.client.base import RunLike
from orchestrator.client.diagnoses import Diagnoses
from orchestrator.client.results.container import Container
from orchestrator.client.runs import Output, Runs
from orchestrator.config.inventory import Target
from orchestrator.protocol.errors import OrchestratorError, SnapshotIncomplete, UsageError
from orchestrator.protocol.parallel import all_of, each
from orchestrator.protocol.records import Git, Record, has_ended, is_waiting, place_of
from orchestrator.protocol.shapes import conform
from orchestrator.protocol.views import Run

if TYPE_CHECKING:
    from orchestrator.client.results.comparison import Diff


class Checkout(TypedDict):
    run: str
    snapshot: str
    git: Git | None
    destination: str
    files: int
    bytes: int


def _code_is_gone(record: Record, hint: str) -> OrchestratorError:
    where = place_of(record)["target"]
    return OrchestratorError(f"The code of run {record['id']} is no longer whole on {where}.", hint)


class Repeats(Diagnoses, Runs):
    def _recall(self, run: RunLike, target: str | None) -> tuple[Container, Run, Record]:
        node, reference = self._locate(run, target)
        now, record = self._ask_node(node, "runs.recall", run=reference, who=self._who).result
        return Container(self._links, node, place_of(record)), now, record

    def rerun(
        self,
        run: RunLike = "last",
        *,
        resume: bool = False,
        latest_code: bool = False,
        follow: Output | None = None,
        any_owner: bool = False,
        target: str | None = None,
    ) -> Run:
        """A new run with the same code, command, options, inputs and target. `follow` is as for `run`.

        With `resume` it takes over the working folder; with `latest_code`, it runs the project as it is now.
        """
        container, _, old = self._recall(run, target)
        if old["job"]["gang"]:
            raise UsageError(
                f"Run {old['id']} is one member of a job that spans containers, and cannot run alone.",
                f"Launch it again with `run`. `orchestrator checkout {old['id']} DIR` restores its code.",
            )
        if latest_code and old["project"] != self.project:
            raise UsageError(
                f"Run {old['id']} came from {old['project']}, and this project is {self.project}.",
                "Change to that folder, or leave out --latest-code.",
            )
        record = self._repeat_of(old)
        if resume:
            record["job"]["resume"] = self._resumable(container, old, any_owner)
        elif old["job"]["resume"]:
            self.reporter.notice(
                f"Run {old['id']} resumed another. Without --resume, this one starts afresh."
            )
        targets = [Target(node=container.node, place=container.place, groups=[])]
        trainer = old["job"]["trainer"] is not None
        try:
            return self._start(record, targets, follow, trainer=trainer, scan=latest_code)
        except SnapshotIncomplete:
            if latest_code:
                raise
            raise _code_is_gone(old, "Add --latest-code to run the project as it is now.") from None

    def _repeat_of(self, old: Record) -> Record:
        job, placement = old["job"], old["placement"]
        # A trial's name belongs to its sweep.
        record = self._draft(
            job["command"], {"name": None if old["trial"] else old["name"], "secrets": job["secrets"]}
        )
        sources = placement["inputs"] if placement else {}
        record["job"] = {
            **job,
            "inputs": [{**i, "source": sources.get(i["name"], i["source"])} for i in job["inputs"]],
            "resume": None,
        }
        record.update(
            {"git": old["git"], "places": [place_of(old)], "after": old["after"] if is_waiting(old) else []}
        )
        return record

    def _resumable(self, container: Container, old: Record, any_owner: bool) -> str:
        """The run whose working folder is to be taken over."""
        if not has_ended(old):
            raise OrchestratorError(
                f"Run {old['id']} has not ended, so its working folder is taken.",
                f"First: orchestrator stop {old['id']}",
            )
        never_started = not (old["status"] and old["status"]["started"])
        earlier = (never_started and old["job"]["resume"]) or old["id"]
        holder = conform(container.ask("repeats.holder", run=earlier).result, str)
        owner = self._record(container.node, holder)["owner"]
        if owner != self.owner and not any_owner:
            raise OrchestratorError(
                f"The working folder belongs to {owner}, and resuming changes it.",
                "If you are sure, add --any-owner.",
            )
        return earlier

    def checkout(
        self, run: RunLike, folder: str | os.PathLike[str], *, target: str | None = None
    ) -> Checkout:
        """Restores the code exactly as the run got it, into a folder that is new or empty."""
        from orchestrator.client.results.code import Code

        root = os.path.realpath(os.path.join(self.cwd, os.path.expanduser(folder)))
        if os.path.exists(root) and (not os.path.isdir(root) or os.listdir(root)):
            raise UsageError(f"{root} exists and is not an empty folder.", "Name a new folder.")
        container, _, record = self._recall(run, target)
        job, label = record["job"], f"Checking out {record['id']}"

        def write(snapshot: str) -> list[int]:
            files = Code(container, snapshot).write(
                root, lambda *sizes: self.reporter.progress(label, *sizes)
            )
            return [entry.size for entry in files]

        os.makedirs(root, exist_ok=True)
        try:
            sizes = write(job["snapshot"])
            if job["trainer"] and os.path.lexists(f"{root}/trainer"):
                self.reporter.notice("The project has its own `trainer`, so the bundled one is left out.")
            elif job["trainer"]:
                sizes += write(job["trainer"])
        except SnapshotIncomplete:
            raise _code_is_gone(record, f"`orchestrator show {record['id']}` gives its git commit.") from None
        finally:
            self.reporter.progress_ended()
        return Checkout(
            run=record["id"],
            snapshot=job["snapshot"],
            git=record["git"],
            destination=root,
            files=len(sizes),
            bytes=sum(sizes),
        )

    def diff(self, first: RunLike, second: RunLike = "last", *, target: str | None = None) -> Diff:
        """Code, command, environment, packages, metrics and failure, side by side, with secrets masked.

        If a container is down, what the node knows is still compared, and `not_compared` names the rest.
        """
        from orchestrator.client.results import comparison
        from orchestrator.client.results.code import Code

        sides = all_of(lambda run: self._recall(run, target), [first, second])
        (here, one, was), (there, other, now) = sides

        def code_changes() -> list[comparison.FileChange]:
            pairs = ((was["job"][part], now["job"][part]) for part in ("snapshot", "trainer"))
            return [
                change
                for old, new in pairs
                if old and new
                for change in comparison.code_changes(Code(here, old), Code(there, new))
            ]

        def packages(container: Container, run: Run) -> dict[str, str]:
            found = conform(container.ask("repeats.packages", run=run["id"]).result, dict[str, str])
            return dict(sorted(found.items()))

        questions: list[Callable[[], Any]] = [
            code_changes,
            lambda: comparison.differing(*all_of(lambda side: packages(*side[:2]), sides)),
            lambda: all_of(lambda side: self._fingerprint(side[0].node, side[1]), sides),
        ]
        code, versions, marks = each(lambda ask: ask(), questions)
        if isinstance(marks, OrchestratorError):
            raise marks
        fingerprints = [mark if isinstance(mark, str) else None for mark in marks]
        not_compared = {
            part: found.message
            for part, found in (("code", code), ("packages", versions))
            if isinstance(found, OrchestratorError)
        }
        return comparison.Diff(
            first=one,
            second=other,
            code=[] if isinstance(code, OrchestratorError) else code,
            settings=comparison.differing(comparison.settings_of(was), comparison.settings_of(now)),
            env=comparison.env_changes(was, now),
            packages={} if isinstance(versions, OrchestratorError) else versions,
            metrics=comparison.side_by_side(one["latest"], other["latest"]),
            fingerprints=fingerprints,
            same_failure=fingerprints[0] == fingerprints[1] if all(fingerprints) else None,
            not_compared=not_compared,
        )
