"""A run as users see it, in `--json` output and in the Python API."""

from __future__ import annotations

import re
from typing import TypedDict

from orchestrator.protocol.records import (
    Alert,
    Git,
    Record,
    State,
    Value,
    Verdict,
    blank_status,
    place_of,
    state_of,
)

MASK = "********"
_LOOKS_SECRET = re.compile(
    r"(?:^|_)(?:TOKEN|KEY|PASS|PWD|PAT|AUTH|DSN|COOKIE)(?:$|_)|SECRET|PASSW|CREDENTIAL|APIKEY|TOKEN$|WEBHOOK",
    re.IGNORECASE,
)
_PASSWORD_IN_URL = re.compile(r"(://[^/\s:@]*:)[^/\s]*@")


class Run(TypedDict):
    id: str
    name: str | None
    owner: str
    project: str
    target: str
    state: State
    stale: bool  # its target cannot be reached, so this is the last state seen
    queue_reason: str | None
    exit_code: int | None
    signal: int | None
    stop_reason: str | None
    note: str | None
    command: list[str]
    snapshot: str
    subfolder: str
    git: Git | None
    env: dict[str, str]
    secrets: list[str]
    gpus: list[str]
    gpu_names: list[str]
    driver: str | None
    alerts: list[Alert]
    attempt: int
    created: float
    started: float | None
    ended: float | None
    latest: dict[str, Value]
    diagnosis: Verdict | None
    sweep: str | None
    params: dict[str, Value] | None
    value: float | None  # a trial's result
    gang: str | None
    rank: int | None
    members: int | None


def masked(name: str, value: str) -> str:
    return MASK if _LOOKS_SECRET.search(name) else _PASSWORD_IN_URL.sub(rf"\g<1>{MASK}@", value)


def natural_params(params: dict[str, str]) -> dict[str, Value]:
    return {name: natural(text) for name, text in params.items()}


def natural(text: str) -> Value:
    """A parameter as a number or truth value, if it reads as one. Commands get it as it was typed."""
    if re.fullmatch(r"[-+]?(0|[1-9]\d{0,17})", text, re.ASCII):
        return int(text)
    if re.fullmatch(
        r"[-+]?((\d{1,30}\.\d*|\.\d+)(e[-+]?\d\d?)?|\d{1,30}e[-+]?\d\d?)", text, re.ASCII | re.IGNORECASE
    ):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def view(record: Record, *, stale: bool = False) -> Run:
    job, placement, trial = record["job"], record["placement"], record["trial"]
    status = record["status"] or blank_status()
    place, state, gang = place_of(record), state_of(record), job["gang"]
    return Run(
        id=record["id"],
        name=record["name"],
        owner=record["owner"],
        project=record["project"],
        target=place["target"],
        state=state,
        stale=stale,
        queue_reason=(record["queue_reason"] or "starting") if state == "queued" else None,
        exit_code=status["exit_code"],
        signal=status["signal"],
        stop_reason=status["stop_reason"],
        note=status["note"],
        command=job["command"],
        snapshot=job["snapshot"],
        subfolder=job["subfolder"],
        git=record["git"],
        env={name: masked(name, value) for name, value in {**place["env"], **job["env"]}.items()},
        secrets=job["secrets"],
        gpus=placement["gpus"] if placement else [],
        gpu_names=placement["gpu_names"] if placement else [],
        driver=placement["driver"] if placement else None,
        alerts=status["alerts"],
        attempt=status["attempt"],
        created=record["created"],
        started=status["started"],
        ended=status["ended"],
        latest=record["latest"],
        diagnosis=record["verdict"],
        sweep=trial["sweep"] if trial else None,
        params=natural_params(trial["params"]) if trial else None,
        value=record["value"],
        gang=gang["id"] if gang else None,
        rank=gang["rank"] if gang else None,
        members=gang["size"] if gang else None,
    )


def is_finished(run: Run) -> bool:
    return run["state"] not in ("queued", "running")


def exit_status(run: Run) -> int:
    """What `run` and `wait` exit with: the job's status, never 0 if it was stopped, 125 if it was lost."""
    if run["state"] == "stopped":
        return run["exit_code"] or 143
    return 125 if run["exit_code"] is None else run["exit_code"]
