"""Turns a submission into records. What can never fit is refused here, before anything is queued."""

from __future__ import annotations

import contextlib
import time

from orchestrator.agent.node import claims, history, lifecycle, notifications, scheduler, scouting, sweeps
from orchestrator.agent.node.node import Node
from orchestrator.agent.node.scouting import Scouted
from orchestrator.protocol.batches import Private, Submission, Webhook
from orchestrator.protocol.errors import OrchestratorError, UsageError, explained
from orchestrator.protocol.records import GRACE_SECONDS, Place, Record, Survey, site_of
from orchestrator.protocol.units import counted

MAX_WAITING_RUNS = 5000
_HOLD_SECONDS = 120.0


def set_webhook(node: Node, submission: Submission, webhook: Webhook | None) -> None:
    name = notifications.register(node.state, webhook) if webhook else None
    for step in submission["steps"]:
        step["record"]["webhook"] = name


def _resolved(place: Place, survey: Survey | OrchestratorError) -> Place:
    if isinstance(survey, OrchestratorError):
        raise survey
    wanted, seen, target = place["gpus"], len(survey["gpus"]), place["target"]
    if survey["gpu_problem"] and wanted != 0:
        raise OrchestratorError(
            f"The GPUs of {target} cannot be listed: {survey['gpu_problem']}",
            f"`orchestrator doctor -t {target}` looks for the cause. `--gpus 0` runs without them.",
        )
    count = max(1, seen) if wanted == "all" else wanted
    if count is None:
        count = min(1, seen)
    if count > seen:
        raise UsageError(
            f"{target} has {counted(seen, 'GPU')}, so a run that needs {count} could never start.",
            "Ask for fewer with --gpus, or choose another target; `orchestrator targets` lists them.",
        )
    return {**place, "gpus": count}


def _fit(record: Record, surveys: dict[str, Survey | OrchestratorError]) -> None:
    places, refusals = [], []
    for place in record["places"]:
        try:
            places.append(_resolved(place, surveys[_environment_of(place)]))
        except OrchestratorError as error:
            refusals.append(error)
    if not places:
        raise refusals[0]
    # In a group that has GPUs, a run must not land on a member with none just because that is free.
    defaults = {place["target"] for place in record["places"] if place["gpus"] is None}
    if any(place["gpus"] for place in places):
        places = [place for place in places if place["gpus"] or place["target"] not in defaults]
    record["places"] = places


def _check_resumable(node: Node, earlier: str | None) -> None:
    """Resuming rewrites a working folder, which must not happen under a run that reads it."""
    if not earlier:
        return
    for _, reader in claims.unfinished(node.state):
        placed = reader["placement"]["inputs"].values() if reader["placement"] else ()
        if earlier in (*placed, *(wanted["source"] for wanted in reader["job"]["inputs"])):
            raise UsageError(
                f"{reader['id']} reads run {earlier}'s files as its input, and resuming would change them.",
                "Wait for it, or stop it.",
            )


def _environment_of(place: Place) -> str:
    return f"{site_of(place)} {place['venv']} {place['conda']}"


def examine(node: Node, submission: Submission) -> tuple[Scouted, bool]:
    """Settles how many GPUs each step gets in each place, and drops the places that cannot take it."""
    records = [step["record"] for step in submission["steps"]]
    places = {_environment_of(place): place for record in records for place in record["places"]}
    with_gpus = any(place["gpus"] != 0 for record in records for place in record["places"])
    pins = {"queue": node.state.name, "snapshots": claims.snapshots_of(records)}
    scouted = scouting.scout(node.containers, places, with_gpus, admission=pins)
    for record in records:
        _check_resumable(node, record["job"]["resume"])
        _fit(record, scouted.surveys)
    by_site = {
        site_of(places[key]): found for key, found in scouted.surveys.items() if isinstance(found, dict)
    }
    return Scouted(dict(by_site), scouted.strangers), with_gpus


def is_known(node: Node, submission: Submission) -> bool:
    """Whether an earlier try, whose reply was lost, got all the way. The last thing written tells."""
    last = (submission["playbook"] or submission["steps"][-1]["record"])["id"]
    return node.state.runs.exists(last) or node.state.batches.exists(last)


def enter(node: Node, submission: Submission, private: Private | None) -> None:
    state = node.state
    with state.lock():
        if len(state.runs.active()) + len(submission["steps"]) > MAX_WAITING_RUNS:
            raise OrchestratorError(
                f"The node already has {MAX_WAITING_RUNS:,} unfinished runs.",
                "Use a sweep, which queues as it goes.",
            )
        if private and (name := submission["steps"][0]["record"]["private"]):
            node.secrets.keep(name, private)
        for step in submission["steps"]:
            record = step["record"]
            if state.runs.exists(record["id"]) or state.batches.exists(record["id"]):
                continue
            if step["search"]:
                sweeps.begin(node, record, step["search"])
                continue
            if record["held_until"]:
                record["held_until"] = time.time() + _HOLD_SECONDS
            history.add(state, record, "run")
            state.runs.save(record)
            for old in record["replaces"]:
                lifecycle.request_stop(node, old, f"replaced by {record['id']}", GRACE_SECONDS)
        if (playbook := submission["playbook"]) and not state.batches.exists(playbook["id"]):
            history.add(state, playbook, "playbook")
            state.batches.save(
                sweeps.new_batch(playbook, steps=[step["record"]["id"] for step in submission["steps"]])
            )


def _enter_or_explain(node: Node, submission: Submission, private: Private | None) -> None:
    try:
        enter(node, submission, private)
    except OSError as error:
        first = submission["steps"][0]["record"]["id"]
        if not (node.state.runs.exists(first) or node.state.batches.exists(first)):
            raise
        raise OrchestratorError(
            f"{explained(error).message} Part of it was queued, and it is not known whether {first} was "
            "started.",
            "Before you launch again, look: orchestrator ps",
        ) from None


def accept(node: Node, submission: Submission, private: Private | None) -> None:
    """Queues a submission and starts what can start now. The scheduler does the rest."""
    try:
        if not is_known(node, submission):
            scouted, with_gpus = examine(node, submission)
            _enter_or_explain(node, submission, private)
            # It is queued now, so nothing that goes wrong from here on may look like a refusal.
            with contextlib.suppress(OrchestratorError, OSError):
                scheduler.tick(node, scouted, with_gpus)
                for step in submission["steps"]:
                    for old in step["record"]["replaces"]:
                        lifecycle.deliver_stop(node, node.state.runs.get(old))
                    if not step["search"]:
                        lifecycle.launch(node, node.state.runs.get(step["record"]["id"]))
    finally:
        node.revive()
