"""A job's metrics, thinned where they are, so that a million points travel as a few hundred."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from orchestrator.agent.container import lines, metrics
from orchestrator.agent.container.folder import is_final
from orchestrator.agent.watcher import WRITTEN, wait_until
from orchestrator.protocol.curves import (
    COUNTERS,
    MAX_CURVES,
    MEAN,
    Cursor,
    CurvesPart,
    Point,
    Trend,
    main_metric,
    thinned,
)
from orchestrator.protocol.files import size_of
from orchestrator.protocol.records import Place
from orchestrator.protocol.server import operation

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent

_PART_BYTES = 2 << 20
_PART_POINTS = 400
# Picking numbers out of text is slow, and takes a core from the job.
_EXACT_LOG_BYTES = 32 << 20
_TREND_POINTS = 24
_BAR = re.compile(
    rb"(\d{1,3})%\||\b(?:step|iter|iteration|epoch)\W{1,3}(\d{1,12}) ?/ ?(\d{1,12})", re.IGNORECASE
)
_PLANNED_STEPS = re.compile(
    r"(?:^| )-{0,2}(?:(?:max|num|total|train)[-_])?(?:steps|iters)[= ](\d{1,12})(?: |$)"
)


def _is_number(value: Any) -> bool:
    """Bounded, so that sums of many stay finite."""
    return type(value) in (int, float) and abs(value) < 1e150


def _samples(path: str, start: int, end: int, count: int, size: int) -> bytes:
    """The whole lines of `count` evenly spaced stretches, or all of them if that is no more."""
    if end - start <= count * size:
        return lines.read_at(path, start, end - start)
    offsets = (start + (end - start - size) * index // (count - 1) for index in range(count))
    blocks = (lines.read_at(path, offset, size).replace(b"\r", b"\n") for offset in offsets)
    return b"".join(block[block.find(b"\n") + 1 : block.rfind(b"\n") + 1] for block in blocks)


def _curves(rows: list[metrics.Row], reports_before: int) -> tuple[str | None, dict[str, list[Point]]]:
    axis = next((name for name in COUNTERS if any(_is_number(row.get(name)) for row in rows)), None)
    curves: dict[str, list[Point]] = {}
    x: float | None = None
    for number, row in enumerate(rows, reports_before + 1):
        # A row's own counter, since a script may print `iter` at each step and `step` at evaluations.
        x = next((row[name] for name in COUNTERS if _is_number(row.get(name))), x) if axis else number
        for name, value in row.items():
            if name not in COUNTERS and _is_number(value) and (name in curves or len(curves) < MAX_CURVES):
                curves.setdefault(name, []).append([x or 0, value, value, value, 1])
    return axis, curves


@operation
def read(agent: ContainerAgent, place: Place, run: str, cursor: Cursor, wait: float) -> CurvesPart:
    """The points after `cursor`. Waits up to `wait` seconds for some."""
    folder = agent.folder(place, run)
    pattern = folder.order()["job"]["metric_pattern"]

    def has_news() -> bool:
        path = metrics.source(folder, pattern)[0]
        switched = cursor["from_log"] != (path == folder.log)
        return switched or size_of(path) > cursor["offset"] or is_final(folder.look())

    wait_until(has_news, bool, [*folder.status_watches(), (folder.path, WRITTEN)], wait)
    final = is_final(folder.look())  # before the size, which is then the last
    path, parse = metrics.source(folder, pattern)
    from_log, size = path == folder.log, size_of(path)
    restarted = from_log != cursor["from_log"] or size < cursor["offset"]
    start, reports = (0, 0) if restarted else (cursor["offset"], cursor["reports"])
    if sampled := from_log and size - start > _EXACT_LOG_BYTES:
        data, end = _samples(path, start, size, _PART_POINTS, 4096), size
    else:
        data = lines.whole_lines(path, start, _PART_BYTES, final=final)
        end = start + len(data)
    rows = parse(data)
    axis, curves = _curves(rows, reports)
    return CurvesPart(
        cursor=Cursor(offset=end, from_log=from_log, reports=reports + len(rows)),
        restarted=restarted,
        more=size - start > _PART_BYTES and not sampled,
        sampled=sampled,
        final=final,
        axis=axis,
        curves={name[:64]: thinned(points, _PART_POINTS) for name, points in curves.items()},
        last={name[:64]: points[-1][MEAN] for name, points in curves.items()},
    )


def _progress(log: str, command: list[str], step: float | None) -> float | None:
    """By the steps that the command asks for, or else by the job's own latest progress bar."""
    if step is not None and (planned := _PLANNED_STEPS.search(" ".join(command))) and int(planned[1]):
        return step / int(planned[1])
    bars = _BAR.findall(lines.last_lines(log, 2048))
    if not bars:
        return None
    percent, done, total = bars[-1]
    return int(percent) / 100 if percent else int(done) / max(1, int(total))


@operation
def trend(agent: ContainerAgent, place: Place, run: str) -> Trend:
    folder = agent.folder(place, run)
    job = folder.order()["job"]
    path, parse = metrics.source(folder, job["metric_pattern"])
    axis, curves = _curves(parse(_samples(path, 0, size_of(path), _TREND_POINTS, 1024)), 0)
    name = main_metric(list(curves))
    step = max(points[-1][0] for points in curves.values()) if axis and curves else None
    progress = _progress(folder.log, job["command"], step)
    return Trend(
        metric=name and name[:64],
        values=[point[MEAN] for point in thinned(curves[name], _TREND_POINTS)] if name else [],
        progress=None if progress is None else max(0.0, min(1.0, progress)),
    )
