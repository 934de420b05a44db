"""Sees sweeps and playbooks through: feeds the queue, halts a hopeless sweep, and records the outcome."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from orchestrator.agent.node import (
    adaptive,
    clocks,
    halting,
    history,
    lifecycle,
    notifications,
    planner,
    trials,
)
from orchestrator.agent.node.node import Node
from orchestrator.agent.watcher import wait_until
from orchestrator.protocol import verdicts
from orchestrator.protocol.batches import Batch, Search
from orchestrator.protocol.errors import NotFound, OrchestratorError, Unreachable
from orchestrator.protocol.records import (
    GRACE_SECONDS,
    Identity,
    Record,
    State,
    is_underway,
    is_waiting,
    state_of,
)
from orchestrator.protocol.views import view

_QUEUED_AHEAD = 16
_LOST_RETRIES = 2


def new_batch(identity: Identity, **fields: Any) -> Batch:
    batch = Batch(
        schema=identity["schema"],
        id=identity["id"],
        name=identity["name"],
        owner=identity["owner"],
        project=identity["project"],
        created=identity["created"],
        parent=None,
        steps=[],
        search=None,
        template=None,
        deadline=None,
        redo=[],
        proven=False,
        halted=None,
        stop_reason=None,
        outcome=None,
        best=None,
        ended=None,
    )
    batch.update(fields)  # type: ignore[typeddict-item]
    return batch


def _deadline(search: Search) -> float | None:
    return clocks.next_time_of_day(search["until"], search["zone"], time.time()) if search["until"] else None


def begin(node: Node, template: Record, search: Search) -> None:
    sweep = new_batch(
        template, parent=template["parent"], search=search, template=template, deadline=_deadline(search)
    )
    history.add(node.state, sweep, "sweep")
    node.state.batches.save(sweep)
    _top_up(node, sweep, [])


def _members(node: Node, sweep: Batch) -> list[Record]:
    return [record for record in node.state.runs.active() if record["parent"] == sweep["id"]]


def _top_up(node: Node, sweep: Batch, members: list[Record]) -> list[trials.Attempt]:
    """Queues trials whose parameters are known. Returns those that are left."""
    left = trials.to_create(node.state, sweep)
    for attempt in left[: max(0, _QUEUED_AHEAD - sum(map(is_waiting, members)))]:
        if (params := trials.known_params(node.state, sweep, attempt)) is not None:
            trials.create(node.state, sweep, attempt, params)
            left.remove(attempt)
    return left


def note_ended_trial(node: Node, record: Record) -> None:
    """A lost trial says nothing about its parameters, so it runs again."""
    trial = record["trial"]
    sweep = node.state.batches.find(trial["sweep"]) if trial and state_of(record) == "lost" else None
    if trial and sweep and not sweep["outcome"] and not record["stop"] and trial["round"] < _LOST_RETRIES:
        again = [trial["number"], trial["round"] + 1]
        if again not in sweep["redo"]:
            node.state.batches.save({**sweep, "redo": [*sweep["redo"], again]})


def request_stop(node: Node, batch_id: str, reason: str, grace: float = GRACE_SECONDS) -> list[str]:
    """Returns the runs that are left to be told."""
    with node.state.lock():
        batch = node.state.batches.get(batch_id)
        if batch["outcome"]:
            return []
        if not batch["stop_reason"]:
            node.state.batches.save({**batch, "stop_reason": reason})
        told = [
            run
            for step in batch["steps"]
            if node.state.batches.exists(step)
            for run in request_stop(node, step, reason, grace)
        ]
        for record in _members(node, batch):
            if is_underway(lifecycle.request_stop(node, record["id"], reason, grace)):
                told.append(record["id"])
        return told


def stop(node: Node, batch_id: str, reason: str, grace: float = GRACE_SECONDS) -> None:
    for run_id in request_stop(node, batch_id, reason, grace):
        lifecycle.stop(node, run_id, reason, grace)


def retry(node: Node, sweep_id: str) -> int:
    """Queues again each trial that failed, was lost or never finished. Returns how many are now to run."""
    with node.state.lock():
        sweep = node.state.batches.get(sweep_id)
        search, template = trials.parts_of(sweep)
        if sweep["stop_reason"] and not sweep["outcome"]:
            raise OrchestratorError("That sweep is still stopping.", "Wait for it to end, then retry.")
        for number, record in trials.current(node.state, sweep).items():
            run, settled = view(record), not node.state.runs.is_active(record["id"])
            again = [number, record["trial"]["round"] + 1 if record["trial"] else 1]
            done = verdicts.is_sound(run, search["metric"]) or run["stop_reason"] == verdicts.PRUNED
            if settled and not done and again not in sweep["redo"]:
                sweep["redo"].append(again)
        if count := len(trials.to_create(node.state, sweep)):
            template["after"] = []  # asking for a retry overrules a failed earlier step
            sweep.update({"halted": None, "stop_reason": None, "outcome": None, "ended": None})
            sweep["deadline"] = _deadline(search)
            node.state.batches.save(sweep)
        return count


def _finish_sweep(node: Node, sweep: Batch) -> None:
    search, template = trials.parts_of(sweep)
    runs = [view(record) for record in trials.current(node.state, sweep).values()]
    best = verdicts.best_of(runs, search["metric"], search["maximize"])
    sound = sum(verdicts.is_sound(run, search["metric"]) for run in runs)
    outcome: State = "succeeded" if best or sound == len(search["numbers"]) else "failed"
    if sweep["stop_reason"] not in (None, verdicts.DEADLINE, sweep["halted"]):
        outcome = "stopped"
    kinds = sorted({failure[0] for run in runs if (failure := verdicts.failure_of(run, search["metric"]))})
    text = (
        f"{sweep['owner']}'s sweep {notifications.title(sweep)} {outcome}: {sound} of "
        f"{len(search['numbers'])} trials are good."
    )
    text += f" Best {search['metric']}: {best['value']:.6g}, in run {best['id']}." if best else ""
    text += f" Ended by: {sweep['stop_reason']}." if sweep["stop_reason"] else ""
    text += f" Failures: {', '.join(kinds)}." if kinds else ""
    fields = {"id": sweep["id"], "name": sweep["name"], "state": outcome, "failures": kinds}
    notifications.post(node.state, template["webhook"], "sweep-finished", sweep["id"], text, **fields)
    node.state.batches.finish(
        {**sweep, "outcome": outcome, "best": best["id"] if best else None, "ended": time.time()}
    )


def state_of_step(node: Node, step_id: str) -> State:
    if sweep := node.state.batches.find(step_id):
        started = any(record["status"] for record in _members(node, sweep)) or sweep["proven"]
        return sweep["outcome"] or ("running" if started else "queued")
    record = node.state.runs.find(step_id)
    return state_of(record) if record else "lost"


def _advance_playbook(node: Node, playbook: Batch) -> None:
    outcome = verdicts.overall(state_of_step(node, step) for step in playbook["steps"])
    if outcome not in ("queued", "running"):
        with node.state.lock():
            node.state.batches.finish(
                {**node.state.batches.get(playbook["id"]), "outcome": outcome, "ended": time.time()}
            )


def _reason_to_end(node: Node, sweep: Batch, members: list[Record]) -> str | None:
    if sweep["deadline"] and time.time() >= sweep["deadline"]:
        return verdicts.DEADLINE
    if sweep["halted"] and all(map(is_waiting, members)):
        return sweep["halted"]
    needs = planner.needs_of(trials.parts_of(sweep)[1])
    failed = [name for name in needs if state_of_step(node, name) in ("failed", "lost", "stopped")]
    return f"{failed[0]} did not succeed" if failed else None


def _advance_sweep(node: Node, sweep: Batch, searcher: adaptive.Searcher) -> None:
    with node.state.lock():
        sweep = next((batch for batch in node.state.batches.active() if batch["id"] == sweep["id"]), sweep)
        members = _members(node, sweep)
        sweep = sweep if sweep["stop_reason"] else halting.review(node, sweep, members)
        reason = sweep["stop_reason"] or _reason_to_end(node, sweep, members)
        left = [] if reason or sweep["halted"] else _top_up(node, sweep, members)
        members = _members(node, sweep)
    is_stopping = sweep["stop_reason"] and all(record["stop"] or not is_waiting(record) for record in members)
    if reason and not is_stopping:
        stop(node, sweep["id"], reason)
        return
    try:
        searcher.step(sweep, members, left)
    except Unreachable:
        raise
    except OrchestratorError as error:
        if not reason:
            with node.state.lock():
                node.state.batches.save(
                    {**node.state.batches.get(sweep["id"]), "halted": error.message, "proven": True}
                )
    with node.state.lock():
        sweep = node.state.batches.get(sweep["id"]) if not members else sweep
        over = sweep["stop_reason"] or not (members or trials.to_create(node.state, sweep))
        if over and not _members(node, sweep):
            _finish_sweep(node, sweep)


def see_through(node: Node, batch_id: str) -> None:
    """Runs in a thread of the scheduler until the batch has its outcome."""
    searcher, state = adaptive.Searcher(node), node.state
    with contextlib.suppress(NotFound):
        while batch := next((batch for batch in state.batches.active() if batch["id"] == batch_id), None):
            seen = state.cursor()
            if batch["search"]:
                _advance_sweep(node, batch, searcher)
            else:
                _advance_playbook(node, batch)
            wait_until(state.cursor, seen.__ne__, state.changes, 2)
            time.sleep(0.05)  # changes come in bursts, and launching the next trial matters more
