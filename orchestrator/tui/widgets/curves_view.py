"""One metric of one or several runs, kept up to date."""

from __future__ import annotations

import asyncio
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.message import Message

from orchestrator.client import Client
from orchestrator.client.glimpses import Curves
from orchestrator.client.phrases import number
from orchestrator.protocol.curves import main_metric
from orchestrator.protocol.errors import NotFound, OrchestratorError
from orchestrator.protocol.views import Run
from orchestrator.tui.background import RETRY_SECONDS, WAIT_SECONDS, in_thread, start_work
from orchestrator.tui.text import Piece, line, name_of, trouble, words
from orchestrator.tui.widgets.bars import Bar
from orchestrator.tui.widgets.chart import Chart, Curve, Drawing

COLOURS = ("blue", "yellow", "green", "magenta", "cyan", "red")
_SIGNS = "•+xo*#"  # in their place, under NO_COLOR
_SMOOTHINGS = (0.0, 0.6, 0.9, 0.97)
_REDRAW_SECONDS = 1.0
_NO_METRICS = words(
    ("No metrics yet. ", "bold"),
    'A job may print `loss=2.3`, or append {"step": 1, "loss": 2.3} to $ORCHESTRATOR_METRICS.',
)


class CurvesView(Vertical, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right", "turn(1)", "Metric", key_display="→", tooltip="Chart the next metric"),
        Binding("left", "turn(-1)", "Previous", show=False, tooltip="Chart the previous metric"),
        Binding("down,j", "turn(1)", "Next", show=False),
        Binding("up,k", "turn(-1)", "Previous", show=False),
        Binding("w", "smooth", "Smooth", tooltip="Smooth the curves more, and in the end not at all"),
        Binding("l", "log_scale", "Log scale", tooltip="Switch between a linear and a log scale"),
    ]

    class Changed(Message):
        """There are more points, or another metric is shown."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.curves: dict[str, Curves] = {}  # by run
        self._client = client
        self._runs: list[Run] = []
        self._chosen: str | None = None
        self._smoothing = 0
        self._log_scale = False
        self._problem: OrchestratorError | None = None
        self._title, self._chart = Bar(), Chart()

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for curves in self.curves.values() for name in curves.points))

    @property
    def metric(self) -> str | None:
        names = self.names
        return self._chosen if self._chosen in names else main_metric(names) or next(iter(names), None)

    def compose(self) -> ComposeResult:
        yield from (self._title, self._chart)

    def rest(self) -> None:
        self.workers.cancel_node(self)

    def open(self, runs: list[Run]) -> None:
        self.rest()
        self._runs, self._problem = runs, None
        self.curves = {run["id"]: self.curves[run["id"]] for run in runs if run["id"] in self.curves}
        for run in runs:
            start_work(self, self._keep_up, run, alone=False)
        if runs:
            self._draw()

    def choose(self, name: str) -> None:
        if name != self.metric:
            self._chosen = name
            self._draw()

    def action_turn(self, by: int) -> None:
        if names := self.names:
            self.choose(names[(names.index(self.metric or "") + by) % len(names)])

    def action_smooth(self) -> None:
        self._smoothing = (self._smoothing + 1) % len(_SMOOTHINGS)
        self._draw()

    def action_log_scale(self) -> None:
        self._log_scale = not self._log_scale
        self._draw()

    async def _keep_up(self, run: Run) -> None:
        while not ((known := self.curves.get(run["id"])) and known.final):
            try:
                wait = WAIT_SECONDS if known and not self._problem else 0
                found = await in_thread(self._client.curves, run, known, wait=wait)
            except OrchestratorError as error:
                self.curves.setdefault(run["id"], Curves())
                self._problem = None if isinstance(error, NotFound) else error  # it has not started
                self._draw()
                await asyncio.sleep(RETRY_SECONDS)
                continue
            self.curves[run["id"]], self._problem = found, None
            self._draw()
            if not found.more:
                await asyncio.sleep(_REDRAW_SECONDS)

    def _draw(self) -> None:
        name, names, known = self.metric, self.names, self.curves.values()
        legend: list[Piece] = [(f" {name or ''} ", "bold")]
        curves = []
        for run, colour, sign in zip(self._runs, COLOURS, _SIGNS, strict=False):
            marker = sign if self.app.no_color and len(self._runs) > 1 else None
            found = self.curves.get(run["id"], Curves())
            if len(self._runs) > 1:
                legend.append((f" {marker or '━'} {name_of(run)} ", colour))
            if name and name in found.points:
                curves.append(Curve(found.points[name], colour, marker))
                legend.append(f"{number(float(found.last[name]))} ")
        notes = [
            any(found.more for found in known) and "reading…",
            any(found.sampled for found in known) and "sampled",
            self._smoothing and f"smoothed {_SMOOTHINGS[self._smoothing]}",
            self._log_scale and "log",
            name and f"by {next((found.axis for found in known if found.axis), 'report')}",
            name and len(names) > 1 and f"{names.index(name) + 1}/{len(names)}",
        ]
        right = line((" · ".join(str(note) for note in notes if note) + " ", "dim"))
        self._title.show(line(trouble(self._problem)) if self._problem else line(*legend), right)
        if curves:
            self._chart.draw(Drawing(curves, _SMOOTHINGS[self._smoothing], log_y=self._log_scale))
        else:
            self._chart.explain(_NO_METRICS if known and not self._problem else words())
        self.post_message(self.Changed())
