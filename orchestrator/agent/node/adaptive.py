"""Adaptive search and pruning. Optuna decides, in the container's own environment, from our trial records."""

from __future__ import annotations

import statistics
import time
from typing import Any, TypedDict

from orchestrator.agent.node import lifecycle, trials
from orchestrator.agent.node.node import Node
from orchestrator.protocol import verdicts
from orchestrator.protocol.batches import Batch
from orchestrator.protocol.errors import OrchestratorError, Unreachable
from orchestrator.protocol.files import read_json
from orchestrator.protocol.records import GRACE_SECONDS, Record, is_over, is_underway, is_waiting, place_of
from orchestrator.protocol.shapes import conform
from orchestrator.protocol.views import view

_FAILURES_TO_GIVE_UP = 3


class Advice(TypedDict):
    suggestion: dict[str, str]
    prune: list[str]


def curve(node: Node, record: Record, metric: str) -> list[list[float]]:
    reply = node.containers.call(
        place_of(record), "metrics.curve", timeout=900, run=record["id"], name=metric, points=200
    )
    return [point for point in conform(reply.result, list[list[float]])[:200] if len(point) == 2]


class Searcher:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._prune_at = 0.0
        self._failures = 0
        self._shared = False

    def step(self, sweep: Batch, members: list[Record], left: list[trials.Attempt]) -> None:
        search = trials.parts_of(sweep)[0]
        # One trial waits, so that a free GPU is taken at once; and results just in are worth a moment's wait.
        hold_off = any(is_waiting(record) or is_over(record) for record in members)
        suggest = bool(left) and not search["params"] and not hold_off
        prune = search["prune"] and time.monotonic() >= self._prune_at and any(map(is_underway, members))
        share = bool(search["storage"]) and not (members or left or self._shared)
        if not (suggest or prune or share):
            return
        try:
            advice = self._consult(sweep, left[0][0] if suggest else None, prune)
        except Unreachable:
            raise
        except OrchestratorError:
            self._failures += 1  # a database may be restarting
            if self._failures >= _FAILURES_TO_GIVE_UP and not share:
                raise
            return
        self._failures, self._shared = 0, share
        with self._node.state.lock():
            if suggest and not self._node.state.batches.get(sweep["id"])["stop_reason"]:
                params = {name: advice["suggestion"].get(name, "")[:4096] for name in search["space"]}
                trials.create(self._node.state, sweep, left[0], params)
        for record in members:
            if record["id"] in advice["prune"]:
                lifecycle.stop(self._node, record["id"], verdicts.PRUNED, GRACE_SECONDS)

    def _describe(self, record: Record, metric: str, prune: bool) -> dict[str, Any]:
        run, state = view(record), self._node.state
        if state.runs.is_active(record["id"]):
            outcome = "running"
            points = curve(self._node, record, metric) if prune and run["state"] == "running" else []
        else:
            pruned = run["stop_reason"] == verdicts.PRUNED
            outcome = "complete" if verdicts.is_sound(run, metric) else "pruned" if pruned else "failed"
            points = read_json(state.curve(record["id"]), [])
        params = record["trial"]["params"] if record["trial"] else {}
        return {
            "id": record["id"],
            "state": outcome,
            "params": params,
            "value": record["value"],
            "curve": points,
        }

    def _consult(self, sweep: Batch, number: int | None, prune: bool) -> Advice:
        node, (search, template) = self._node, trials.parts_of(sweep)
        records = list(trials.current(node.state, sweep).values())
        lasted = [
            run["ended"] - run["started"] for run in map(view, records) if run["ended"] and run["started"]
        ]
        if prune:  # Optuna takes a second to start, so long trials are looked at seldom
            self._prune_at = time.monotonic() + max(1.0, min(60.0, statistics.median(lasted or [200]) / 20))
        question = {
            "study": f"{sweep['name'] or 'sweep'}-{sweep['id']}",
            "storage": search["storage"],
            "space": search["space"],
            "maximize": search["maximize"],
            "seed": None if number is None else search["seed"] + number,
            "prune": prune,
            "trials": [self._describe(record, search["metric"] or "", prune) for record in records],
        }
        private = node.secrets.fetch(template["private"])
        failure = Unreachable("No container of the sweep answers.")
        for place in template["places"]:
            try:
                reply = node.containers.call(
                    place, "search.consult", timeout=330, question=question, **private
                )
                return conform(reply.result, Advice)
            except Unreachable as error:
                failure = error
        raise failure
