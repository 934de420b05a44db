"""Small views of a run's large output, worked out on the far side: curves, trends, and places in the log."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

from orchestrator.client.logs import Logs
from orchestrator.protocol.curves import COUNT, MAX_CURVES, Cursor, CurvesPart, Point, Trend, thinned
from orchestrator.protocol.errors import Unreachable
from orchestrator.protocol.shapes import Malformed, conform
from orchestrator.protocol.views import Run

_POINTS = 800


@dataclass(frozen=True)
class Curves:
    """Each metric of a run so far, in a bounded number of points."""

    points: dict[str, list[Point]] = field(default_factory=dict)
    last: dict[str, float] = field(default_factory=dict)
    axis: str | None = None
    sampled: bool = False
    more: bool = False  # some have been reported that are not here yet
    final: bool = False
    cursor: Cursor = field(default_factory=lambda: Cursor(offset=0, from_log=False, reports=0))


class LogSearch(NamedTuple):
    found: int | None
    resume: int | None  # time ran out, and this is the offset from which to go on


class _Searched(TypedDict):
    found: int | None
    resume: int | None


def _is_point(point: Point) -> bool:
    return len(point) == COUNT + 1 and point[COUNT] >= 1 and max(map(abs, point)) < 1e150


class Glimpses(Logs):
    def _glimpse(self, run: Run, op: str, **args: Any) -> Any:
        """These are asked again and again, so a container known to be down is not tried anew."""
        node, reference = self._locate(run)
        return self._ask_node(
            node, "container.about_run", run=reference, who=self._who, op=op, args=args, insist=False
        ).result

    def curves(self, run: Run, known: Curves | None = None, *, wait: float = 0) -> Curves:
        """`known`, with the next stretch of the run's metrics added. Waits up to `wait` seconds for news."""
        known = known or Curves()
        part = conform(self._glimpse(run, "curves.read", cursor=known.cursor, wait=wait), CurvesPart)
        if part["restarted"]:
            known = Curves()
        points, last = dict(known.points), dict(known.last)
        for name, added in part["curves"].items():
            if not (0 < len(added) <= _POINTS and name in part["last"] and all(map(_is_point, added))):
                raise Malformed("The container's metrics are malformed.")
            if name in points or len(points) < MAX_CURVES:
                joined = points.get(name, []) + added
                points[name] = thinned(joined, _POINTS) if len(joined) > 2 * _POINTS else joined
                last[name] = part["last"][name]
        return Curves(
            points,
            last,
            axis=part["axis"] or known.axis,
            sampled=part["sampled"] or known.sampled,
            more=part["more"],
            final=part["final"] and not part["more"],
            cursor=part["cursor"],
        )

    def trend(self, run: Run) -> Trend:
        """A few samples of the run's main metric, and how far it has come. The cost is bounded."""
        found = conform(self._glimpse(run, "curves.trend"), Trend)
        return {**found, "values": [value for value in found["values"][-_POINTS:] if abs(value) < 1e150]}

    def kept_ending(self, run: Run, outage: Unreachable) -> bytes | None:
        """The end of a finished run's log: the node's copy, or this machine's if the node is down too."""
        return self._kept_ending(*self._locate(run), outage)

    def search_log(self, run: Run, text: str, offset: int, *, backwards: bool = False) -> LogSearch:
        """Looks for `text`, in either case, from a byte offset on or back. A call is brief."""
        reply = self._glimpse(run, "finding.in_log", text=text, offset=offset, backwards=backwards)
        searched = conform(reply, _Searched)
        return LogSearch(searched["found"], searched["resume"])
