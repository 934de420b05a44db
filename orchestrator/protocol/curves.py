"""Metrics in a size that can be drawn, however many were reported. Evaluated on Python 3.9."""

from typing import Optional, TypedDict

# x, mean, lowest, highest, and how many reports it stands for.
Point = list[float]
X, MEAN, LOW, HIGH, COUNT = range(5)
COUNTERS = ("step", "global_step", "iter", "iteration")
MAX_CURVES = 32


class Cursor(TypedDict):
    offset: int
    from_log: bool
    reports: int


class CurvesPart(TypedDict):
    cursor: Cursor
    restarted: bool  # these points replace all earlier ones
    more: bool
    sampled: bool  # parts of a huge log were passed over
    final: bool
    axis: Optional[str]  # the counter that x is, if the job reports one
    curves: dict[str, list[Point]]
    last: dict[str, float]


class Trend(TypedDict):
    """A run at a glance."""

    metric: Optional[str]
    values: list[float]
    progress: Optional[float]  # from 0 to 1


def metric_key(name: str) -> str:
    """`Val loss` and `val_loss` are one metric."""
    return name.lower().replace(" ", "_")


def main_metric(names: list[str]) -> Optional[str]:
    """The one to show where there is room for only one."""
    measured = [name for name in names if name not in (*COUNTERS, "epoch")]
    return min(measured, key=lambda name: (name != "loss", "loss" not in name), default=None)


def thinned(points: list[Point], limit: int) -> list[Point]:
    """Merges neighbours into at most `limit` points of like weight. The extremes survive, so a spike does."""
    if len(points) <= limit:
        return points
    total, passed = sum(point[COUNT] for point in points), 0.0
    groups: dict[int, list[Point]] = {}
    for point in points:
        groups.setdefault(int(passed * limit / total), []).append(point)
        passed += point[COUNT]
    return [_merged(group) for group in groups.values()]


def _merged(group: list[Point]) -> Point:
    xs, means, lows, highs, counts = zip(*group)
    count = sum(counts)
    return [
        sum(x * weight for x, weight in zip(xs, counts)) / count,
        sum(mean * weight for mean, weight in zip(means, counts)) / count,
        min(lows),
        max(highs),
        count,
    ]
