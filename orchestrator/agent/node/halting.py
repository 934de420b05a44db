"""Halts a sweep whose first trials all fail in the same way."""

from __future__ import annotations

import time
from collections import Counter

from orchestrator.agent.node import trials
from orchestrator.agent.node.node import Node
from orchestrator.protocol import verdicts
from orchestrator.protocol.batches import Batch
from orchestrator.protocol.records import Record, is_underway
from orchestrator.protocol.views import Run, view

_ALIKE_TO_HALT = 3


def _judge(ended: list[Run], running: list[Run], metric: str | None, now: float) -> tuple[bool, str | None]:
    """Whether the sweep has shown that it can work, and if not, why it should start nothing more."""
    if any(verdicts.is_sound(run, metric) or run["stop_reason"] == verdicts.PRUNED for run in ended):
        return True, None
    told = [run for run in ended if run["started"] and run["state"] != "lost"]
    failures = Counter(filter(None, (verdicts.failure_of(run, metric) for run in told)))
    (kind, _), alike = failures.most_common(1)[0] if failures else (("", ""), 0)
    if alike < _ALIKE_TO_HALT or 2 * alike <= sum(failures.values()):
        return False, None
    # Bad parameters fail fast. A trial that has far outlived the failures suggests that not all are bad.
    longest = max((run["ended"] or 0) - (run["started"] or 0) for run in told)
    if any(now - (run["started"] or now) > 2 * longest + 10 for run in running):
        return False, None
    if kind == verdicts.NO_METRIC:
        return False, f"its first trials reported no {metric}"
    return False, f"its first trials failed the same way ({kind})"


def review(node: Node, sweep: Batch, members: list[Record]) -> Batch:
    """Halts a sweep that cannot work, and lets it go on if a trial shows that it can."""
    if sweep["proven"]:
        return sweep
    pending = {attempt[0] for attempt in trials.to_create(node.state, sweep)}
    unsettled = {record["id"] for record in members}
    ended = [
        view(record)
        for number, record in trials.current(node.state, sweep).items()
        if record["id"] not in unsettled and number not in pending
    ]
    running = [view(record) for record in members if is_underway(record)]
    proven, halted = _judge(ended, running, trials.parts_of(sweep)[0]["metric"], time.time())
    if (proven, halted) != (sweep["proven"], sweep["halted"]):
        sweep = {**sweep, "proven": proven, "halted": halted}
        node.state.batches.save(sweep)
    return sweep
