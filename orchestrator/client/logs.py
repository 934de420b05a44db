"""`logs` and `metrics`. A log is read by byte offset, so a reconnection neither loses nor repeats a byte."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from orchestrator.client.base import Base, RunLike
from orchestrator.client.links import Outage, patience
from orchestrator.config import run_options
from orchestrator.protocol.errors import ContainerDown, Unreachable, UsageError
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.records import MetricsPart
from orchestrator.protocol.shapes import Malformed, conform
from orchestrator.protocol.views import Run, is_finished, view

CHUNK_BYTES = 1 << 20
POLL_SECONDS = 15.0
FOLLOW_PATIENCE_SECONDS = 900.0


class LogChunk(NamedTuple):
    data: bytes
    start: int  # the offset of `data` in the log
    end: int
    total: int  # the log's size
    run: Run
    final: bool  # the run has ended, so `total` will not grow


class MetricsChunk(NamedTuple):
    rows: list[dict[str, Any]]
    cursor: tuple[int, bool]  # pass it back for the rows that follow
    restarted: bool  # these rows replace all earlier ones
    more: bool


def chunk_of(reply: Reply) -> LogChunk:
    part = reply.result
    return LogChunk(reply.payload, part["start"], part["end"], part["total"], part["run"], part["final"])


def _metrics_of(reply: Reply, asked_from: int) -> MetricsChunk:
    part = conform(reply.result, MetricsPart)
    try:
        rows = conform(json.loads(reply.payload, parse_constant=str), list[dict[str, Any]])
    except (ValueError, RecursionError):
        raise Malformed("The container's metrics are malformed.") from None
    more = part["more"] and part["end"] > part["start"]
    return MetricsChunk(rows, (part["end"], part["from_log"]), part["start"] != asked_from, more)


class Logs(Base):
    def read_log(
        self,
        run: RunLike,
        offset: int = 0,
        size: int = CHUNK_BYTES,
        *,
        tail: int | None = None,
        grep: str | None = None,
        wait: float = 0,
    ) -> LogChunk:
        """One piece of a log, from `offset` or from its last `tail` lines.

        Waits up to `wait` seconds for news.
        """
        node, reference = self._locate(run)
        reason = None if isinstance(run, str) else run["queue_reason"]
        query = {"offset": offset, "size": size, "tail": tail, "grep": grep, "wait": wait, "insist": not wait}
        return chunk_of(
            self._ask_node(node, "runs.read", run=reference, who=self._who, reason=reason, **query)
        )

    def logs(
        self,
        run: RunLike = "last",
        *,
        follow: bool = False,
        tail: int | None = None,
        grep: str | None = None,
        target: str | None = None,
    ) -> Iterator[bytes]:
        """A run's output, exactly as it was written. With `grep`, `tail` counts the lines that match.

        The lines of a job that spans containers are labelled by member, unless `target` picks one.
        """
        if tail is not None and tail < 0:
            raise UsageError("The number of lines cannot be negative.")
        if grep is not None:
            run_options.regex(grep)
        node, reference = self._locate(run, target)
        found, chunks = self._log_of(node, reference, follow, tail, grep)
        if not (found and found["gang"]):
            return chunks
        from orchestrator.client import gangs

        members = gangs.members(self, found)
        for member in members if target else ():
            if view(self._record(*member))["target"] == target:
                return self._log_of(*member, follow, tail, grep)[1]
        return gangs.logs(
            self, members, lambda node, run: self._log_of(node, run, follow, tail, grep)[1], follow
        )

    def _log_of(
        self, node: str, reference: str, follow: bool, tail: int | None = None, grep: str | None = None
    ) -> tuple[Run | None, Iterator[bytes]]:
        query = {"offset": 0, "size": CHUNK_BYTES, "tail": None if grep else tail, "grep": grep}
        try:
            first = chunk_of(self._ask_node(node, "runs.read", run=reference, who=self._who, **query))
        except Unreachable as error:
            return None, iter([self._kept_lines(node, reference, error, tail, grep)])
        if first.run["state"] == "queued" and not follow:
            self.reporter.notice(f"Run {first.run['id']} has no output yet: {first.run['queue_reason']}.")
        return first.run, self._lines(node, first, follow, tail if grep else None, grep)

    def _lines(
        self, node: str, first: LogChunk, follow: bool, last: int | None, grep: str | None
    ) -> Iterator[bytes]:
        if last is not None:
            lines: deque[bytes] = deque(maxlen=last)
            for first in self._chunks(node, first, follow=False, grep=grep):  # noqa: B020
                lines.extend(line + b"\n" for line in first.data.split(b"\n")[:-1])
            first = first._replace(data=b"".join(lines))
        announce = self._announcer() if follow else lambda run: None
        for chunk in self._chunks(node, first, follow=follow, grep=grep):
            announce(chunk.run)
            if chunk.data:
                yield chunk.data

    def _kept_ending(self, node: str, reference: str, error: Unreachable) -> bytes | None:
        if not isinstance(error, ContainerDown):
            return self._cache(node).ending(self._last_seen(node, reference, error)["id"])
        found, data = self._ask_node(node, "listing.ending", run=reference, who=self._who)
        return data if found else None

    def _kept_lines(
        self, node: str, reference: str, error: Unreachable, tail: int | None, grep: str | None
    ) -> bytes:
        if (ending := self._kept_ending(node, reference, error)) is None:
            raise error
        self.reporter.notice(f"{error.message} This is only the end of the log, as it was kept.")
        lines = ending.splitlines(keepends=True)
        lines = [
            line
            for line in lines
            if not grep or run_options.regex(grep).search(line.decode(errors="replace"))
        ]
        return b"".join(lines if tail is None else lines[max(0, len(lines) - tail) :])

    def _announcer(self) -> Callable[[Run], None]:
        """Tells of each change that someone watching a run would want to know."""
        told: set[str] = set()

        def announce(run: Run) -> None:
            news = [f"Alert on {run['id']}, {alert['kind']}: {alert['detail']}" for alert in run["alerts"]]
            if run["queue_reason"] not in (None, "starting"):
                news.append(f"Run {run['id']} is queued: {run['queue_reason']}.")
            if run["attempt"] > 1 and not is_finished(run):
                news.append(f"Run {run['id']} failed, and is on attempt {run['attempt']}.")
            for text in news:
                if text not in told:
                    told.add(text)
                    self.reporter.notice(text)

        return announce

    def _chunks(
        self, node: str, chunk: LogChunk, *, follow: bool, grep: str | None = None, size: int = CHUNK_BYTES
    ) -> Iterator[LogChunk]:
        """`chunk` and all that follow it. With no `size`, only the run's changes."""
        goal, outage = chunk.total, Outage(self.reporter, patience(FOLLOW_PATIENCE_SECONDS))
        known = chunk.run
        self._cache(node).put(known)
        yield chunk
        while not (
            (chunk.final or not follow) and (not size or chunk.end >= (chunk.total if follow else goal))
        ):
            query: dict[str, Any] = {
                "run": chunk.run["id"],
                "who": self._who,
                "reason": chunk.run["queue_reason"],
                "size": size,
                "grep": grep,
            }
            behind = (chunk.total if follow else goal) - chunk.end
            offsets = (
                range(chunk.end, chunk.end + behind, size)
                if size and not grep and behind > size
                else [chunk.end]
            )
            if follow and len(offsets) == 1:
                # An unfinished last line cannot be searched yet, so only more bytes are news.
                stuck = grep and chunk.start == chunk.end
                query |= {
                    "wait": POLL_SECONDS,
                    "insist": not outage.ongoing,
                    "known_size": chunk.total if stuck else 0,
                }
            try:
                before = chunk.end
                for reply in self._links.pipeline(
                    node, (("runs.read", {**query, "offset": at}, b"") for at in offsets)
                ):
                    if reply.result["start"] != chunk.end:
                        break  # a short read came before; ask again from where it ended
                    chunk = chunk_of(reply)
                    outage.end()
                    if (chunk.run["state"], chunk.run["alerts"]) != (known["state"], known["alerts"]):
                        known = self._cache(node).put(chunk.run)
                    yield chunk
                if size and chunk.end == before and (chunk.final or not follow):
                    return
            except Unreachable as error:
                outage.bear(error)

    def read_metrics(self, run: RunLike, cursor: tuple[int, bool] = (0, False)) -> MetricsChunk:
        """The metric lines after a cursor, a megabyte at most."""
        node, reference = self._locate(run)
        reply = self._ask_about(node, reference, "metrics.read", offset=cursor[0], from_log=cursor[1])
        return _metrics_of(reply, cursor[0])

    def metrics(self, run: RunLike = "last", *, target: str | None = None) -> list[dict[str, Any]]:
        """The job's metric lines, or failing those, the metrics in its log. NaN comes as the text "NaN"."""
        node, reference = self._locate(run, target)
        record, reply = self._ask_with_record(node, reference, "metrics.read", offset=0, from_log=False)
        if not (found := view(record))["started"]:
            return []
        chunk = _metrics_of(reply, 0)
        rows = chunk.rows
        while chunk.more:
            chunk = self.read_metrics(found, chunk.cursor)
            if chunk.restarted:
                rows.clear()
            rows += chunk.rows
        return rows
