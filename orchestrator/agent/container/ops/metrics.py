"""Reading a job's metrics."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING

from orchestrator.agent.container import lines, metrics
from orchestrator.agent.container.folder import is_final
from orchestrator.protocol.files import size_of
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.records import MetricsPart, Place
from orchestrator.protocol.server import operation

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent

_PART_BYTES = 1 << 20


@operation
def read(agent: ContainerAgent, place: Place, run: str, offset: int, from_log: bool) -> Reply:
    """The rows after `offset`, as a JSON list. They start over if the job has since begun a metrics file."""
    folder = agent.folder(place, run)
    status = folder.look()
    path, parse = metrics.source(folder, folder.order()["job"]["metric_pattern"])
    start = offset if from_log == (path == folder.log) else 0
    data = lines.whole_lines(path, start, _PART_BYTES, final=is_final(status))
    end = start + len(data)
    part = MetricsPart(
        start=start, end=end, more=bool(data) and end < size_of(path), from_log=path == folder.log
    )
    return Reply(part, json.dumps(parse(data), separators=(",", ":")).encode())


@operation
def curve(agent: ContainerAgent, place: Place, run: str, name: str, points: int) -> list[list[float]]:
    """Pairs of a report's number and its finite value, thinned to no more than `points`."""
    folder = agent.folder(place, run)
    kept: list[list[float]] = []
    stride = 1
    for number, value in enumerate(metrics.series(folder, name, folder.order()["job"]["metric_pattern"])):
        if number % stride == 0 and math.isfinite(value):
            kept.append([number, value])
            if len(kept) > points:
                stride *= 2
                kept = [point for point in kept if point[0] % stride == 0]
    return kept


@operation
def result(agent: ContainerAgent, place: Place, run: str, name: str, reduce: str) -> float | None:
    """One metric's `last`, `min`, `max` or `mean`. None if there is none, or it is not finite."""
    folder = agent.folder(place, run)
    count, total, last, low, high = 0, 0.0, math.nan, math.inf, -math.inf
    for last in metrics.series(folder, name, folder.order()["job"]["metric_pattern"]):
        count, total, low, high = count + 1, total + last, min(low, last), max(high, last)
    value = {"last": last, "min": low, "max": high, "mean": total / count if count else math.nan}[reduce]
    return value if math.isfinite(value) else None
