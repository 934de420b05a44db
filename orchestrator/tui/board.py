"""All that the dashboard knows of the fleet, kept fresh by a few tasks for each node."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from textual.dom import DOMNode
from textual.signal import Signal

from orchestrator.client import Client
from orchestrator.client.fleet import TargetReport
from orchestrator.config.inventory import LOCAL
from orchestrator.protocol.curves import Trend
from orchestrator.protocol.errors import OrchestratorError, Unreachable
from orchestrator.protocol.views import Run, is_finished
from orchestrator.tui.background import in_thread, start_work

SURVEY_SECONDS = 5.0
_HISTORY = 120
_TREND_SECONDS = 4.0
_LONGEST_RETRY_SECONDS = 15.0
_REFUSED_RETRY_SECONDS = 600.0  # quick tries at a refused login would get this machine banned
_BREATH_SECONDS = 0.05  # a busy sweep changes records faster than anyone reads


@dataclass
class Node:
    name: str
    connected: bool = False
    problem: OrchestratorError | None = None
    heard: float | None = None
    targets: list[TargetReport] = field(default_factory=list)
    retry_now: asyncio.Event = field(default_factory=asyncio.Event)
    survey_now: asyncio.Event = field(default_factory=asyncio.Event)


async def _pause(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    event.clear()


class Board:
    def __init__(self, client: Client, owner: DOMNode) -> None:
        self.client = client
        self.nodes = {name: Node(name) for name in client.nodes()}
        self.runs: dict[str, Run] = {}
        self.trends: dict[str, Trend] = {}
        self.loads: dict[str, deque[float]] = {}  # by GPU
        self.revision = 0  # grows with each change to `runs`
        self.milestones = 0  # grows when a run or a sweep changes in more than its metrics
        self.changed: Signal[None] = Signal(owner, "board")
        self._owner = owner
        self._homes: dict[str, Node] = {}
        self._fresh_until: dict[str, float] = {}
        self._trend_due: dict[str, float] = {}
        self._announcing = False

    def start(self) -> None:
        for node in self.nodes.values():
            self._attend(node)

    def look_for_local(self) -> None:
        """This machine becomes a node with its first run."""
        if LOCAL not in self.nodes and LOCAL in self.client.nodes():
            self._attend(self.nodes.setdefault(LOCAL, Node(LOCAL)))

    def reconnect(self) -> None:
        for node in self.nodes.values():
            node.retry_now.set()
            node.survey_now.set()

    def node_of(self, run: Run) -> Node | None:
        return self._homes.get(run["id"])

    def age(self, run: Run) -> float | None:
        """How old a stale run's state is, if it was ever seen fresh here."""
        since = self._fresh_until.get(run["id"])
        return None if since is None else time.time() - since

    def want_trends(self, runs: Iterable[Run]) -> None:
        """For the rows on screen. A finished run is asked once."""
        now = time.monotonic()
        for run in runs:
            if run["started"] and not run["stale"] and self._trend_due.get(run["id"], 0) <= now:
                self._trend_due[run["id"]] = float("inf")
                start_work(self._owner, self._fetch_trend, run, alone=False)

    def _attend(self, node: Node) -> None:
        start_work(self._owner, self._watch, node, alone=False)
        start_work(self._owner, self._survey, node, alone=False)

    def _announce(self) -> None:
        """Once for a burst of changes."""
        if not self._announcing:
            self._announcing = True
            asyncio.get_running_loop().call_later(0.02, self._publish)

    def _publish(self) -> None:
        self._announcing = False
        self.changed.publish(None)

    def _take(self, node: Node, runs: Iterable[Run], gone: Iterable[str] = ()) -> None:
        for run in runs:
            run_id, known = run["id"], self.runs.get(run["id"])
            if run == known:
                continue
            if not run["stale"]:
                self._fresh_until.pop(run_id, None)
            elif known and not known["stale"]:
                self._fresh_until[run_id] = node.heard or time.time()
            if not known or any(known[key] != run[key] for key in ("state", "stale", "value", "diagnosis")):
                self.milestones += 1
                self._trend_due.pop(run_id, None)
                node.survey_now.set()
            self.runs[run_id], self._homes[run_id] = run, node
            self.revision += 1
        for run_id in gone:  # the ids of sweeps that changed come this way too
            for table in (self.runs, self._homes, self.trends, self._trend_due, self._fresh_until):
                table.pop(run_id, None)
            self.revision += 1
            self.milestones += 1
        self._announce()

    def _runs_on(self, node: Node) -> list[Run]:
        return [self.runs[run_id] for run_id, home in self._homes.items() if home is node]

    async def _watch(self, node: Node) -> None:
        with contextlib.suppress(OrchestratorError):
            self._take(node, await in_thread(self.client.last_seen, node.name))
        delay = 0.0
        while True:
            try:
                await self._follow(node)
            except OrchestratorError as error:
                if node.connected:
                    delay = 0.5
                elif isinstance(error, Unreachable):
                    delay = min(_LONGEST_RETRY_SECONDS, delay * 2 + 0.5)
                else:
                    delay = _REFUSED_RETRY_SECONDS
                node.connected, node.problem = False, error
                self._take(node, [{**run, "stale": True} for run in self._runs_on(node)])
                await _pause(node.retry_now, delay)

    async def _follow(self, node: Node) -> None:
        updates = self.client.watch(node.name)
        unconfirmed = {run["id"] for run in self._runs_on(node)}
        while True:
            update = await in_thread(updates.__next__)
            if not node.connected:
                node.survey_now.set()
            node.connected, node.problem = True, None
            unconfirmed.difference_update(run["id"] for run in update.runs)
            self._take(node, update.runs, [*update.gone, *(unconfirmed if update.listed else ())])
            node.heard = time.time()
            await asyncio.sleep(_BREATH_SECONDS)

    async def _survey(self, node: Node) -> None:
        """GPUs announce no change in load, so they are looked at, through agents that already run."""
        while True:
            await _pause(node.survey_now, SURVEY_SECONDS)
            if not node.connected:
                continue
            with contextlib.suppress(OrchestratorError):
                reports = await in_thread(self.client.targets, node=node.name, polling=True)
                node.targets, node.heard = reports, time.time()
                cards = {gpu["uuid"]: gpu for report in reports for gpu in report["gpus"]}
                for uuid, gpu in cards.items():
                    self.loads.setdefault(uuid, deque(maxlen=_HISTORY)).append(gpu["utilization"] or 0)
                self._announce()
            await asyncio.sleep(1)

    async def _fetch_trend(self, run: Run) -> None:
        with contextlib.suppress(OrchestratorError):  # the row is whole without it
            trend = await in_thread(self.client.trend, run)
            if trend != self.trends.get(run["id"]) and run["id"] in self.runs:
                self.trends[run["id"]] = trend
                self._announce()
        if not is_finished(run) and run["id"] in self._trend_due:
            self._trend_due[run["id"]] = time.monotonic() + _TREND_SECONDS
