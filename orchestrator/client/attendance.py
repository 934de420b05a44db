"""Plays a playbook with the laptop present: waits for each step, and does those that need the laptop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from orchestrator.client.plans import PlanRun
from orchestrator.client.runs import Output
from orchestrator.client.submissions import Detached
from orchestrator.client.sweep_reports import Playbook, StepReport
from orchestrator.config import playbook as playbooks
from orchestrator.config.playbook import QUEUED_VERBS, PlannedStep
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.records import State

# What a failure makes you want to see, so these steps run even after one.
_INSPECTIONS = ("logs", "diagnose", "metrics", "src_grep", "src_locate", "doctor")


class AttendedRun(PlanRun):
    def attended(self, follow: Output | None, on_step: Callable[[str, Any, bool], object]) -> Playbook:
        reports: list[StepReport] = []
        records, nodes = iter(self._records), list[str]()
        runs: dict[str, str] = {}  # by step name; "last" is the latest that got to start
        try:
            for step in self._plan.steps:
                failed = any(report["state"] != "succeeded" for report in reports)
                state: State = "stopped"
                step_id, detail = None, "skipped"
                if step.verb in QUEUED_VERBS and (nodes or not failed):
                    nodes = nodes or self._submit()
                    step_id, detail = next(records)["id"], ""
                    state = self._see_step_out(step, step_id, nodes[0], runs, follow, on_step)
                elif step.verb not in QUEUED_VERBS and (not failed or step.verb in _INSPECTIONS):
                    state, detail = self._on_laptop(step, runs, follow, on_step)
                reports.append(
                    StepReport(
                        verb=step.verb, id=step_id, name=step.options.get("name"), state=state, detail=detail
                    )
                )
        except KeyboardInterrupt as interruption:
            if not nodes and not isinstance(interruption, Detached):
                raise
            raise Detached(self._identity["id"], confirmed=bool(nodes), resume="wait") from None
        return self._report(reports)

    def _see_step_out(
        self,
        step: PlannedStep,
        step_id: str,
        node: str,
        runs: dict[str, str],
        follow: Output | None,
        on_step: Callable[[str, Any, bool], object],
    ) -> State:
        client = self._client
        client.reporter.notice(
            f"Playbook {self._identity['id']}: {step.verb} {step.options.get('name') or ''} ({step_id})"
        )
        result: Any
        if step.search:
            result = client._wait_batch(step_id, client._show_sweep)
            telling = (
                result["best"]["run"]
                if result["best"]
                else next((group["runs"][0] for group in result["failures"]), None)
            )
        else:
            result = client._wait_run(node, step_id, follow)
            telling = step_id if result["started"] else None
        if telling:
            runs.update({"last": telling, step.options.get("name") or step_id: telling})
        on_step(step.verb, result, any(later.verb == "diagnose" for later in self._plan.steps))
        state: State = result["state"]
        return state

    def _on_laptop(
        self,
        step: PlannedStep,
        runs: dict[str, str],
        follow: Output | None,
        on_step: Callable[[str, Any, bool], object],
    ) -> tuple[State, str]:
        client, arguments = self._client, dict(step.arguments)
        known = playbooks.LAPTOP_VERBS[step.verb][0]
        if known[0] == "run" or "run" in arguments:
            wanted = arguments.get("run", "last")
            ours = {record["name"] for record in self._records} | ({"last"} if self._records else set())
            if wanted in ours and wanted not in runs:  # an older run of that name is not what was meant
                return "stopped", "skipped: its run never started"
            arguments["run"] = runs.get(wanted, wanted)
        elif "target" in known:
            arguments.setdefault("target", self._target)
        if step.verb == "exec":
            arguments.update(stdout=follow, stderr=follow)
        try:
            result = getattr(client, step.verb)(**arguments)
            if step.verb == "logs":
                for chunk in result:
                    (follow or bytes)(chunk)
        except OrchestratorError as error:
            client.reporter.notice(f"{step.verb} failed: {error}")
            return "failed", error.message
        on_step(step.verb, result, False)
        bad = (
            result.exit_code
            if step.verb == "exec"
            else step.verb == "doctor" and not all(checkup["ok"] for checkup in result)
        )
        return "failed" if bad else "succeeded", ""
