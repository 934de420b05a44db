"""`run`, `train` and `ps`, and what `show`, `wait` and `stop` do for a run."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Unpack

from orchestrator.client.deploys import RESCANS
from orchestrator.client.drafts import trainer_command
from orchestrator.client.logs import CHUNK_BYTES, LogChunk, Logs, chunk_of
from orchestrator.client.snapshot.upload import FileChanged
from orchestrator.client.submissions import Detached, Submissions
from orchestrator.config import inventory as inventories
from orchestrator.config.inventory import Target
from orchestrator.config.run_options import RunOptions
from orchestrator.protocol.batches import Step, Submission
from orchestrator.protocol.errors import OrchestratorError, Unreachable
from orchestrator.protocol.records import Record
from orchestrator.protocol.units import counted
from orchestrator.protocol.views import Run, is_finished

RECENT_RUNS = 10
Output = Callable[[bytes], object]


class Runs(Submissions, Logs):
    def run(
        self, command: Sequence[str], *, follow: Output | None = None, **options: Unpack[RunOptions]
    ) -> Run:
        """Deploys, queues and starts a command.

        Returns at once; or, given `follow`, passes it the output and returns when the run has ended.
        """
        return self._launch(command, options, follow, trainer=False)

    def train(
        self,
        config: str | os.PathLike[str] | None = None,
        settings: Mapping[str, object] | Sequence[str] = (),
        *,
        follow: Output | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """`run`, for the bundled trainer.

        `settings` override the configuration: {"lr": 3e-4} or ["lr=3e-4"].
        """
        words = (
            [f"{key}={value}" for key, value in settings.items()]
            if isinstance(settings, Mapping)
            else list(settings)
        )
        target = inventories.select(self.inventory, (options.get("target") or "").partition(",")[0])[0]
        target = {**target, "place": self._place(target, options)}
        command = trainer_command(self._in_project(os.fspath(config)) if config else None, words, target)
        return self._launch(command, options, follow, trainer=True)

    def _in_project(self, path: str) -> str:
        """A full path into the project means nothing on the target, but a relative one does."""
        inside = os.path.isabs(path) and os.path.realpath(path).startswith(f"{self.project}/")
        return os.path.relpath(os.path.realpath(path), self.cwd) if inside else path

    def _launch(
        self, command: Sequence[str], options: RunOptions, follow: Output | None, *, trainer: bool
    ) -> Run:
        record = self._draft(command, options)
        if "," in (options.get("target") or ""):
            from orchestrator.client import gangs

            members = gangs.launch(self, record, options, trainer)
            if follow:
                self.reporter.notice(f"Run {record['id']} on {options['target']}.")
                return gangs.see_out(self, members, follow)
            return gangs.whole([self._show_run(*member) for member in members])
        targets = self._roomiest_node(self._resolve(record, options, self._targets(options.get("target"))))
        record["places"] = [self._place(target, options) for target in targets]
        return self._start(record, targets, follow, trainer=trainer)

    def _start(
        self,
        record: Record,
        targets: list[Target],
        follow: Output | None,
        *,
        trainer: bool,
        scan: bool = True,
    ) -> Run:
        """Without `scan`, the record already names code that the target has."""
        submission = Submission(steps=[Step(record=record, search=None)], playbook=None)
        for rescans_left in reversed(range(RESCANS)):
            snapshots = self._snapshots(trainer) if scan else []
            if scan:
                self._pin(record, snapshots, trainer)
            try:
                reply = self._submit(targets, submission, snapshots, follow is not None)
                break
            except FileChanged:
                if not rescans_left:
                    raise
        return self._attach(targets[0]["node"], chunk_of(reply), follow)

    def _attach(self, node: str, first: LogChunk, follow: Output | None) -> Run:
        run = first.run
        if follow is None:
            return self._cache(node).put(run)
        gpus = f" with {counted(len(run['gpus']), 'GPU')}" if run["gpus"] else ""
        self.reporter.notice(f"Run {run['id']} on {run['target']}{gpus}.")
        return self._see_out(node, first, follow)

    def _see_out(self, node: str, first: LogChunk, output: Output | None) -> Run:
        run, announce = first.run, self._announcer()
        try:
            for chunk in self._chunks(node, first, follow=True, size=CHUNK_BYTES if output else 0):
                if output and chunk.data:
                    output(chunk.data)
                run = chunk.run
                announce(run)
        except KeyboardInterrupt:
            raise Detached(run["id"], confirmed=True) from None
        except Unreachable as error:
            raise type(error)(
                f"{error.message} Run {run['id']} was {run['state']} when last seen.",
                f"To pick it up again: orchestrator logs -f {run['id']}",
            ) from None
        return run

    def ps(self, *, all: bool = False, target: str | None = None) -> list[Run]:
        """Everyone's unfinished runs and your latest finished ones here, or `all`; oldest first.

        A node that cannot be reached contributes its runs as last seen, marked `stale`.
        """
        runs: dict[str, Run] = {}
        for node, found in self._across(self.nodes(target), self._all_runs if all else self._current_runs):
            if isinstance(found, OrchestratorError):
                self.reporter.notice(f"{found.message} Its runs are shown as last seen. {found.hint}")
                found = self._cache(node).runs()
            runs.update((run["id"], run) for run in found)
        names = (
            {member["place"]["target"] for member in inventories.select(self.inventory, target)}
            if target
            else None
        )
        listed = sorted(
            (run for run in runs.values() if names is None or run["target"] in names),
            key=lambda run: run["created"],
        )
        if all:
            return listed
        mine = [run for run in listed if is_finished(run) and self._is_mine(run)]
        recent = {run["id"] for run in mine[-RECENT_RUNS:]}
        return [run for run in listed if not is_finished(run) or run["id"] in recent]

    def _current_runs(self, node: str) -> list[Run]:
        cache = self._cache(node)
        listing, endings = self._ask_node(
            node, "listing.current", who=self._who, recent=RECENT_RUNS, have_endings=cache.with_endings()
        )
        for run_id, size in listing["endings"].items():
            cache.put_ending(run_id, endings[:size])
            endings = endings[size:]
        for problem in listing["problems"]:
            self.reporter.notice(f"{node}: {problem}")
        runs: list[Run] = listing["runs"]
        cache.refresh(runs)
        return runs

    def _all_runs(self, node: str) -> list[Run]:
        runs, after = [], ""
        while after is not None:
            page = self._ask_node(node, "listing.page", after=after).result
            for problem in page["problems"]:
                self.reporter.notice(f"{node}: {problem}")
            runs += page["runs"]
            after = page["next"]
        return runs

    def _wait_run(self, node: str, run_id: str, output: Output | None = None) -> Run:
        size = CHUNK_BYTES if output else 0
        try:
            first = chunk_of(
                self._ask_node(node, "runs.read", run=run_id, who=self._who, offset=0, size=size)
            )
        except Unreachable as error:
            known = self._last_seen(node, run_id, error)
            first = LogChunk(b"", 0, 0, 0, known, is_finished(known) and not output)
        return self._see_out(node, first, output)

    def _stop_run(self, node: str, run_id: str, grace: float, any_owner: bool) -> Run:
        found: Run = self._ask_node(
            node, "runs.stop", run=run_id, who=self._who, any_owner=any_owner, grace=grace
        ).result
        if not (is_finished(found) or found["stale"]):
            return self._see_out(node, LogChunk(b"", 0, 0, 0, found, False), None)
        return self._cache(node).put(found)
