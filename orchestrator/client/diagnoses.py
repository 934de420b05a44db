"""`diagnose`, `stacks` and `doctor`: why a run failed or hangs, and whether a target is fit to run one."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable
from typing import Any, BinaryIO, TypedDict

from orchestrator.client.base import Base, RunLike
from orchestrator.client.sources import RaiseSite, SourceExcerpt, Statement
from orchestrator.config.inventory import Target
from orchestrator.protocol.checks import Check
from orchestrator.protocol.errors import NotFound, OrchestratorError, UsageError
from orchestrator.protocol.parallel import all_of
from orchestrator.protocol.shapes import conform
from orchestrator.protocol.views import Run, view


class Evidence(TypedDict):
    line: int
    offset: int
    text: str


class Frame(TypedDict):
    file: str
    line: int
    function: str
    source: str | None


class Finding(TypedDict):
    kind: str
    exception: str | None
    message: str | None
    explanation: str
    advice: str
    fingerprint: str | None
    evidence: list[Evidence]
    frames: list[Frame]  # outermost first
    repeats: str | None
    rank: int | None
    consequences: list[str]


class Origin(TypedDict):
    raise_site: RaiseSite | None
    passed_on_by: Statement | None  # the traceback's last frame, if it only passed the error on
    compiled: list[str]


class Previous(TypedDict):
    run: str
    same_failure: bool
    same_code: bool
    same_command: bool


class _Inspection(Finding, Origin):
    own_code: SourceExcerpt | None  # around the deepest frame of the run's own snapshot
    facts: dict[str, str]  # what the log cannot tell


class Diagnosis(_Inspection):
    run: str | None
    previous: Previous | None


class _Capture(TypedDict):
    text: str
    saved: bool  # taken at a stall or an automatic stop, not just now
    finding: Finding


class Stacks(_Capture):
    run: str


class Checkup(TypedDict):
    target: str
    ok: bool
    checks: list[Check]


class Diagnoses(Base):
    def diagnose(self, run: RunLike = "last", *, target: str | None = None) -> Diagnosis:
        """The root cause of a run's failure or hang, down to the line that raised it."""
        node, reference = self._locate(run, target)
        found, diagnosis = self._diagnose(node, reference)
        if not found["gang"]:
            return diagnosis
        from orchestrator.client import gangs

        nodes = {run_id: node for node, run_id in gangs.members(self, found)}
        runs = gangs.first_to_fail([self._show_run(node, run_id) for run_id, node in nodes.items()])
        reports = all_of(
            lambda run: self._diagnose(nodes[run["id"]], run["id"])[1],
            [run for run in runs if run["started"]] or runs,
        )
        # A member that only lost its peer blames the collective, or has nothing to say.
        first = min(
            reports, key=lambda report: {"nccl-failure": 1, "unknown": 2, "none": 3}.get(report["kind"], 0)
        )
        culprit = next(run for run in runs if run["id"] == first["run"])
        first["facts"] = {"member": f"{culprit['rank']}, on {culprit['target']}", **first["facts"]}
        return first

    def _diagnose(self, node: str, reference: str) -> tuple[Run, Diagnosis]:
        questions: list[Callable[[], Any]] = [
            lambda: self._ask_started(node, reference, "diagnosis.inspect"),
            lambda: self._ask_node(node, "runs.previous", run=reference, who=self._who).result,
        ]
        (found, inspection), earlier = all_of(lambda ask: ask(), questions)
        diagnosis: Diagnosis = {**conform(inspection, _Inspection), "run": found["id"], "previous": None}
        diagnosis["advice"] = self._left_at_home(found, diagnosis["message"] or "") or diagnosis["advice"]
        if earlier and diagnosis["evidence"] and diagnosis["fingerprint"] and not found["gang"]:
            diagnosis["previous"] = Previous(
                run=earlier["id"],
                same_failure=self._fingerprint(node, earlier) == diagnosis["fingerprint"],
                same_code=earlier["snapshot"] == found["snapshot"],
                same_command=(earlier["command"], earlier["env"]) == (found["command"], found["env"]),
            )
        return found, diagnosis

    def _left_at_home(self, run: Run, message: str) -> str | None:
        """The commonest first failure: a file that is here, and was not there."""
        missing = re.search(rf"No such file or directory: '(?:/.*/{run['id']}/work(/))?([^'\0]+)'", message)
        if not missing or run["project"] != self.project:
            return None
        path = os.path.normpath(os.path.join("" if missing[1] else run["subfolder"], missing[2]))
        if path.startswith(("/", "..")) or not os.path.exists(f"{self.project}/{path}"):
            return None
        return (
            f"{path} is here, but the job did not find it. Is it ignored by git, or behind a link that "
            "leaves the project? "
            f"Add `!{path}` to .orchignore; or for large data, `push` it and set `links` in the inventory."
        )

    def _ask_started(self, node: str, reference: str, op: str) -> tuple[Run, Any]:
        record, reply = self._ask_with_record(node, reference, op, ambient=self._ambient(node))
        if not (run := view(record))["started"]:
            raise NotFound(f"Run {run['id']} has not started: {run['queue_reason'] or run['stop_reason']}.")
        return run, reply.result

    def _fingerprint(self, node: str, run: Run) -> Any:
        if run["diagnosis"]:
            return run["diagnosis"]["fingerprint"]
        if run["state"] == "failed" or run["alerts"]:  # so recent that the node has not looked yet
            with contextlib.suppress(OrchestratorError):
                return conform(
                    self._ask_about(node, run["id"], "diagnosis.verdict").result, dict[str, Any]
                ).get("fingerprint")
        return None

    def diagnose_log(self, log: str | os.PathLike[str] | BinaryIO, *, target: str | None = None) -> Diagnosis:
        """The same for a log file or stream. It needs no target; given one, it also finds the raise there."""
        import dataclasses

        from orchestrator.diagnosis.analysis import diagnose

        try:
            with (
                open(os.path.join(self.cwd, log), "rb")
                if isinstance(log, str | os.PathLike)
                else contextlib.nullcontext(log) as stream
            ):
                finding = dataclasses.asdict(diagnose(stream))
        except OSError as error:
            raise UsageError(f"Cannot read {log}: {error.strerror}.", "Check the path.") from None
        origin = Origin(raise_site=None, passed_on_by=None, compiled=[])
        if target and finding["frames"]:
            chosen = self._target(target)
            query = {
                "message": finding["message"] or "",
                "frames": finding["frames"],
                "ambient": self._ambient(chosen["node"]),
            }
            origin = conform(self._ask_target(chosen, "sources.explain", **query).result, Origin)
        return conform(
            {**finding, **origin, "own_code": None, "facts": {}, "run": None, "previous": None}, Diagnosis
        )

    def stacks(self, run: RunLike = "last", *, target: str | None = None) -> Stacks:
        """Every thread of every Python process of a live run; or, once it has ended, the saved stacks."""
        node, reference = self._locate(run, target)
        found, result = self._ask_started(node, reference, "diagnosis.stacks")
        capture = conform(result, _Capture)
        return Stacks(
            text=capture["text"], saved=capture["saved"], finding=capture["finding"], run=found["id"]
        )

    def doctor(self, target: str | None = None) -> list[Checkup]:
        """Checks every layer, from SSH down to CUDA: of one target or group, or else of all."""
        targets = (
            self._targets(target)
            if target or not self.inventory["targets"]
            else list(self.inventory["targets"].values())
        )
        return all_of(self._check_up, targets)

    def _check_up(self, target: Target) -> Checkup:
        checks: list[Check] = []
        layer = "ssh"
        try:
            self._links.peer(target["node"])
            checks += self._ask_node(target["node"], "doctor.node", place=target["place"]).result
            layer = "container"
            if all(check["status"] != "failed" for check in checks if check["name"] in ("pct", "container")):
                reply = self._ask_target(target, "doctor.container", ambient=self._ambient(target["node"]))
                checks += conform(reply.result, list[Check])
        except OrchestratorError as error:
            checks.append(Check(name=layer, status="failed", detail=error.message, fix=error.hint))
        return Checkup(
            target=target["place"]["target"],
            ok=all(check["status"] != "failed" for check in checks),
            checks=checks,
        )
