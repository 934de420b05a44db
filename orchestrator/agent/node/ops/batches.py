"""Reading, stopping and retrying sweeps and playbooks."""

from __future__ import annotations

import itertools
import time
from typing import Any

from orchestrator.agent.node import history, lifecycle, sweeps, trials
from orchestrator.agent.node.node import Node
from orchestrator.agent.watcher import wait_until
from orchestrator.protocol import verdicts
from orchestrator.protocol.batches import Batch, Private
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.files import read_json
from orchestrator.protocol.parallel import each
from orchestrator.protocol.records import Record
from orchestrator.protocol.references import Who, check_owner
from orchestrator.protocol.server import operation
from orchestrator.protocol.views import natural_params, view

_MAX_CURVES = 300


def _identity(batch: Batch) -> dict[str, Any]:
    return {key: batch[key] for key in ("id", "name", "owner", "project", "created")}


def _trial(
    node: Node, batch: Batch, number: int, params: dict[str, str], record: Record | None
) -> dict[str, Any]:
    report: dict[str, Any] = dict.fromkeys(
        ("run", "value", "target", "stop_reason", "failure", "fingerprint", "message")
    )
    report.update(number=number, params=natural_params(params), sound=False, gpu_hours=0.0)
    if record is None:
        return {
            **report,
            "state": "stopped" if batch["outcome"] else "queued",
            "stop_reason": batch["stop_reason"] or ("removed" if batch["outcome"] else None),
        }
    run, metric = view(record), trials.parts_of(batch)[0]["metric"]
    report.update(
        run=run["id"],
        params=run["params"],
        state=run["state"],
        target=run["target"],
        stop_reason=run["stop_reason"],
    )
    if run["started"] and run["state"] != "lost":
        report["gpu_hours"] = (
            len(run["gpus"]) * max(0.0, (run["ended"] or time.time()) - run["started"]) / 3600
        )
    if not node.state.runs.is_active(run["id"]):  # until then its value and diagnosis are still being fetched
        report.update(value=run["value"], sound=verdicts.is_sound(run, metric))
        if failure := verdicts.failure_of(run, metric):
            verdict = run["diagnosis"]
            message = (
                ": ".join(filter(None, (verdict["exception"], verdict["message"])))
                if verdict
                else run["note"]
            )
            if failure[0] == verdicts.NO_METRIC:
                message = (
                    f"no {metric}; it reported {', '.join(run['latest']) or 'nothing that we could read'}"
                )
            report.update(failure=failure[0], fingerprint=failure[1], message=message)
    return report


def _summary(node: Node, batch: Batch) -> dict[str, Any]:
    search, template = trials.parts_of(batch)
    return {
        **_identity(batch),
        "ended": batch["ended"],
        "state": sweeps.state_of_step(node, batch["id"]),
        "note": batch["halted"] or batch["stop_reason"],
        "search": search["method"],
        "metric": search["metric"],
        "maximize": search["maximize"],
        "secrets": template["job"]["secrets"],
        "trials": [],
        "size": 0,
    }


@operation
def sweep(node: Node, batch: str) -> dict[str, Any]:
    node.revive()
    found = node.state.batches.get(batch)
    search, records = trials.parts_of(found)[0], trials.current(node.state, found)
    for number, again in trials.to_create(node.state, found):
        if again and not found["outcome"]:
            records.pop(number, None)  # it is about to run again
    planned = dict(zip(search["numbers"], search["params"]))
    reports = [
        _trial(node, found, number, planned.get(number, {}), records.get(number))
        for number in search["numbers"]
    ]
    return {**_summary(node, found), "trials": reports, "size": search["size"]}


@operation
def latest(node: Node, limit: int) -> list[dict[str, Any]]:
    found = (node.state.batches.find(sweep_id) for sweep_id, _ in history.of(node.state, None, ["sweep"]))
    return [_summary(node, batch) for batch in itertools.islice(filter(None, found), limit)]


@operation
def curves(node: Node, batch: str) -> dict[str, Any]:
    found = node.state.batches.get(batch)
    records = [record for record in trials.current(node.state, found).values() if record["value"] is not None]
    records.sort(key=lambda record: record["value"] or 0, reverse=trials.parts_of(found)[0]["maximize"])
    return {record["id"]: read_json(node.state.curve(record["id"]), []) for record in records[:_MAX_CURVES]}


@operation
def playbook(node: Node, batch: str) -> dict[str, Any]:
    node.revive()
    found = node.state.batches.get(batch)
    steps: list[dict[str, Any]] = []
    for step_id in found["steps"]:
        record, inner = node.state.runs.find(step_id), node.state.batches.find(step_id)
        if inner:
            verb, name = "sweep", inner["name"]
        else:
            verb = "train" if record and record["job"]["trainer"] else "run"
            name = record["name"] if record else None
        state = sweeps.state_of_step(node, step_id)
        steps.append({"verb": verb, "id": step_id, "name": name, "state": state, "detail": ""})
    return {**_identity(found), "steps": steps, "state": verdicts.overall(step["state"] for step in steps)}


@operation
def wait(node: Node, batch: str, wait: float) -> dict[str, Any]:
    node.revive()
    state = node.state
    over = wait_until(lambda: not state.batches.is_active(batch), bool, state.changes, wait)
    found = state.batches.get(batch)
    if found["search"]:
        queued = sum(record["parent"] == batch for record in state.runs.active())
        total = len(found["search"]["numbers"])
        progress = f"{total - queued - len(trials.to_create(state, found))} of {total} trials done"
    else:
        done = sum(sweeps.state_of_step(node, step) not in ("queued", "running") for step in found["steps"])
        progress = f"{done} of {len(found['steps'])} steps done"
    return {"over": over, "progress": progress}


@operation
def stop(node: Node, batch: str, who: Who, any_owner: bool, grace: float) -> bool:
    """False if some container could not be told yet."""
    check_owner(node.state.batches.get(batch), who, any_owner)
    runs = sweeps.request_stop(node, batch, f"stopped by {who['owner']}", grace)
    node.revive()
    told = each(lambda run: lifecycle.deliver_stop(node, node.state.runs.get(run), insist=True), runs)
    return not any(isinstance(outcome, OrchestratorError) for outcome in told)


@operation
def retry(node: Node, batch: str, who: Who, any_owner: bool, private: Private) -> int:
    found = node.state.batches.get(batch)
    check_owner(found, who, any_owner)
    with node.state.lock():
        count = sweeps.retry(node, batch)
        if count and (name := trials.parts_of(found)[1]["private"]):
            kept = node.secrets.fetch(name)["secrets"]  # a playbook's other steps share the file
            node.secrets.keep(name, {**private, "secrets": {**kept, **private["secrets"]}})
    node.revive()
    return count
