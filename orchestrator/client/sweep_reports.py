"""Sweeps and playbooks as users see them, put together from each node's share."""

from __future__ import annotations

from typing import Any, TypedDict

from orchestrator.protocol.records import State, Value
from orchestrator.protocol.verdicts import overall


class TrialReport(TypedDict):
    number: int
    params: dict[str, Value]  # empty until an adaptive search has chosen them
    run: str | None  # None until it nears the head of the queue
    state: State
    value: float | None
    sound: bool  # it succeeded, kept its threads, and has a finite value
    target: str | None
    stop_reason: str | None
    failure: str | None  # the kind
    fingerprint: str | None
    message: str | None
    gpu_hours: float


class FailureGroup(TypedDict):
    kind: str
    fingerprint: str
    message: str | None
    count: int
    runs: list[str]


class Sweep(TypedDict):
    id: str
    name: str | None
    owner: str
    project: str
    created: float
    ended: float | None
    state: State
    stale: bool  # one of its nodes did not answer, so some trials are missing
    note: str | None  # why it halted or was stopped
    search: str
    metric: str | None
    maximize: bool
    best: TrialReport | None
    trials: list[TrialReport]
    failures: list[FailureGroup]
    gpu_hours: float


class StepReport(TypedDict):
    verb: str
    id: str | None  # of its run or sweep
    name: str | None
    state: State
    detail: str


class Playbook(TypedDict):
    id: str
    name: str | None
    owner: str
    project: str
    created: float
    state: State
    steps: list[StepReport]


def parameter_names(sweep: Sweep) -> list[str]:
    return list(dict.fromkeys(name for trial in sweep["trials"] for name in trial["params"]))


def leaderboard(sweep: Sweep) -> list[TrialReport]:
    """Sound trials, best first; then the rest in their own order."""
    sign = -1 if sweep["maximize"] else 1
    return sorted(
        sweep["trials"], key=lambda trial: (0, sign * (trial["value"] or 0)) if trial["sound"] else (1, 0)
    )


def merge(parts: list[dict[str, Any]]) -> Sweep:
    first = parts[0]
    trials: list[TrialReport] = sorted(
        (trial for part in parts for trial in part["trials"]), key=lambda trial: trial["number"]
    )
    groups: dict[str, FailureGroup] = {}
    for trial in trials:
        if trial["failure"] and trial["fingerprint"] and trial["run"]:
            blank = FailureGroup(
                kind=trial["failure"],
                fingerprint=trial["fingerprint"],
                message=trial["message"],
                count=0,
                runs=[],
            )
            group = groups.setdefault(trial["fingerprint"], blank)
            group["count"] += 1
            group["runs"].append(trial["run"])
    state, missing = overall(part["state"] for part in parts), len(trials) < first["size"]
    sweep = Sweep(
        id=first["id"],
        name=first["name"],
        owner=first["owner"],
        project=first["project"],
        created=first["created"],
        ended=None,
        state=state,
        stale=missing,
        note="; ".join(dict.fromkeys(part["note"] for part in parts if part["note"])) or None,
        search=first["search"],
        metric=first["metric"],
        maximize=first["maximize"],
        best=None,
        trials=trials,
        failures=sorted(groups.values(), key=lambda group: -group["count"]),
        gpu_hours=sum(trial["gpu_hours"] for trial in trials),
    )
    sweep["best"] = next((trial for trial in leaderboard(sweep) if trial["sound"] and sweep["metric"]), None)
    if missing:  # unreachable is not finished
        sweep["state"] = "running"
    elif state not in ("queued", "running"):
        sweep["ended"] = max(part["ended"] or 0 for part in parts)
        if sweep["best"] and all(part["state"] != "stopped" for part in parts):
            sweep["state"] = "succeeded"
    return sweep
