"""Who still needs a finished run, or a snapshot."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.agent.node import planner
from orchestrator.agent.node.state import NodeState
from orchestrator.protocol.records import Record, is_over, is_waiting, snapshots_in


def unfinished(state: NodeState) -> Iterator[tuple[str, Record]]:
    """The runs and sweeps that are waiting or under way, and what to call each."""
    for record in state.runs.active():
        if not is_over(record):
            yield f"run {record['id']}", record
    for batch in state.batches.active():
        if batch["template"]:
            yield f"sweep {batch['id']}", batch["template"]


def _plans(state: NodeState) -> Iterator[tuple[str, Record]]:
    """All that is running or may yet run."""
    yield from unfinished(state)
    for schedule in state.schedules.active():
        for step in schedule["submission"]["steps"]:
            yield f"schedule {schedule['name'] or schedule['id']}", step["record"]


def on_runs(state: NodeState) -> dict[str, str]:
    """For each run or sweep that something unfinished depends on, what that is."""
    claims = {}
    for title, record in _plans(state):
        placement = record["placement"]
        needs = [*(planner.needs_of(record) if is_waiting(record) else ()), record["job"]["resume"]]
        needs += placement["inputs"].values() if placement else ()
        best = [sweep["best"] for need in needs if need and (sweep := state.batches.find(need))]
        claims.update(dict.fromkeys(filter(None, (*needs, *best)), title))
    for batch in state.batches.active():
        claims[batch["id"]] = f"{'sweep' if batch['search'] else 'playbook'} {batch['id']}"
        claims.update(dict.fromkeys(batch["steps"], claims[batch["id"]]))
    return claims


def on_snapshots(state: NodeState, records: list[Record]) -> list[str]:
    """Those of `records`, of schedules, and of sweeps, which can be retried when they have ended."""
    sweeps = [state.batches.get(batch_id)["template"] for batch_id in state.batches.finished_ids()]
    idle = [state.schedules.get(schedule_id) for schedule_id in state.schedules.finished_ids()]
    steps = [step["record"] for schedule in idle for step in schedule["submission"]["steps"]]
    planned = [record for _, record in _plans(state)]
    return snapshots_of([*records, *filter(None, sweeps), *steps, *planned])


def snapshots_of(records: list[Record]) -> list[str]:
    return sorted({name for record in records for name in snapshots_in(record["job"])})
