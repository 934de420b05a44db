"""`play` and `schedule`. The work is in `plans` and `attendance`, which load only when they are used."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, cast

from orchestrator.client.runs import Output
from orchestrator.client.sweep_reports import Playbook
from orchestrator.client.sweeps import Sweeps
from orchestrator.protocol import references
from orchestrator.protocol.errors import NotFound, OrchestratorError
from orchestrator.protocol.references import Match
from orchestrator.transport import code

if TYPE_CHECKING:
    from orchestrator.client import Client
    from orchestrator.client.attendance import AttendedRun

PlaybookSource = str | os.PathLike[str] | Mapping[str, Any]


class ScheduleReport(TypedDict):
    id: str
    name: str | None
    owner: str
    project: str
    created: float
    node: str
    targets: list[str]
    cron: str
    snapshot: str
    next: str  # ISO 8601, in the node's time zone
    zone: str
    last: str | None  # the playbook of its latest firing
    last_note: str | None


class Playbooks(Sweeps):
    def _plan(
        self, playbook: PlaybookSource, overrides: Mapping[str, object] | None, target: str | None
    ) -> AttendedRun:
        from orchestrator.client.attendance import AttendedRun

        settings = {key: str(value) for key, value in (overrides or {}).items()}
        return AttendedRun(cast("Client", self), playbook, settings, target)  # a step may be any verb

    def play(
        self,
        playbook: PlaybookSource,
        *,
        detach: bool = False,
        dry_run: bool = False,
        overrides: Mapping[str, object] | None = None,
        target: str | None = None,
        follow: Output | None = None,
        on_step: Callable[[str, Any, bool], object] = lambda *_: None,
    ) -> Playbook:
        """Checks a playbook (a file or a dict), deploys once, and submits every queued step at once.

        Unless told to `detach`, it then waits for each step in turn: `follow` gets the runs' output, and
        `on_step` each step's verb, its result, and whether a `diagnose` step will explain it.
        """
        plan = self._plan(playbook, overrides, target)
        if detach:
            plan.refuse_laptop_steps("with --detach")
        if dry_run:
            return plan.preview()
        return plan.detached() if detach else plan.attended(follow, on_step)

    def examples(self, folder: str | os.PathLike[str] = "playbooks") -> list[str]:
        """Copies the shipped playbooks into a folder, and returns those that were new.

        Nothing is overwritten.
        """
        import shutil

        # In a wheel they lie inside the package, and in a checkout beside it.
        shipped = next(
            filter(os.path.isdir, (f"{code.PACKAGE}/playbooks", f"{os.path.dirname(code.PACKAGE)}/playbooks"))
        )
        destination = os.path.join(self.cwd, folder)
        os.makedirs(destination, exist_ok=True)
        names = [name for name in sorted(os.listdir(shipped)) if name.endswith((".yaml", ".py"))]
        fresh = [name for name in names if not os.path.lexists(f"{destination}/{name}")]
        for name in fresh:
            shutil.copyfile(f"{shipped}/{name}", f"{destination}/{name}")
        return [os.path.join(folder, name) for name in fresh]

    def schedule_add(
        self,
        playbook: PlaybookSource,
        cron: str,
        *,
        overrides: Mapping[str, object] | None = None,
        target: str | None = None,
    ) -> ScheduleReport:
        """Pins the playbook and today's code on the node, whose cron then submits them, in its time zone."""
        from orchestrator.protocol.cron import parse

        added = self._plan(playbook, overrides, target).schedule(parse(cron).text)
        for other in self.schedule_ls():
            if other["id"] != added["id"] and all(
                other[key] == added[key] for key in ("owner", "project", "name")
            ):
                self.schedule_rm(other["id"])
                self.reporter.notice(
                    f"It replaces schedule {other['id']}. To keep two, name one: --set name=..."
                )
        return added

    def schedule_ls(self, *, target: str | None = None) -> list[ScheduleReport]:
        """Everyone's schedules."""
        reports: list[ScheduleReport] = []
        for node, reply in self._across(
            self.nodes(target), lambda node: self._ask_node(node, "schedules.every")
        ):
            if isinstance(reply, OrchestratorError):
                self.reporter.notice(f"{reply.message} Its schedules are not listed.")
            else:
                reports += [{**report, "node": node} for report in reply.result]  # type: ignore[typeddict-item]
        return reports

    def schedule_rm(
        self, schedule: str, *, any_owner: bool = False, target: str | None = None
    ) -> ScheduleReport:
        """Removes a schedule, its timer and its secrets. Runs that it has started go on."""
        reports = {report["id"]: report for report in self.schedule_ls(target=target)}
        matches = []
        for report in reports.values():
            named = report["name"] == schedule and self._is_mine(report)
            if named or (schedule and report["id"].startswith(schedule)):
                matches.append(
                    Match(id=report["id"], kind="playbook", rank=1 if named else 2, created=report["created"])
                )
        if not matches:
            raise NotFound(f"There is no schedule {schedule!r}.", "`orchestrator schedule ls` lists them.")
        found = reports[references.choose(matches, schedule)["id"]]
        self._ask_node(
            found["node"], "schedules.remove", schedule=found["id"], who=self._who, any_owner=any_owner
        )
        return found
