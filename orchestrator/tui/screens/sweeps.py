"""Sweeps: a leaderboard, each parameter against the result, and the failures by cause."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widgets import Static

from orchestrator.client.phrases import moment, number
from orchestrator.client.sweep_reports import FailureGroup, Sweep, TrialReport, leaderboard, parameter_names
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.views import Run
from orchestrator.tui.background import in_thread, start_work
from orchestrator.tui.run_columns import state_cell
from orchestrator.tui.screens.main_page import MainPage
from orchestrator.tui.text import Piece, line, trouble, words
from orchestrator.tui.widgets.bars import Bar
from orchestrator.tui.widgets.parameter_chart import ParameterChart
from orchestrator.tui.widgets.table import Column, Table

_REFRESH_SECONDS = 1.0
_COMPARED = 5
_FIRST_STEPS = words(
    ("No sweeps yet.", "bold"),
    " A playbook with a `sweep` step starts one:\n\n",
    ("  orchestrator play --detach sweep.yaml", "cyan"),
)


def _goal(sweep: Sweep) -> str:
    return f"{'max' if sweep['maximize'] else 'min'} {sweep['metric']}" if sweep["metric"] else ""


_SWEEP_COLUMNS: list[Column[Sweep]] = [
    Column("SWEEP", 12, lambda sweep, _: [sweep["name"] or sweep["id"]], grow=1),
    Column("STATE", 11, lambda sweep, _: [state_cell(sweep["state"])]),
    Column("OWNER", 6, lambda sweep, _: [sweep["owner"]]),
    Column("SEARCH", 6, lambda sweep, _: [sweep["search"]]),
    Column("GOAL", 12, lambda sweep, _: [_goal(sweep)], grow=1),
    Column("SUBMITTED", 16, lambda sweep, _: [(moment(sweep["created"])[:16], "dim")]),
    Column("NOTE", 10, lambda sweep, _: [(sweep["note"] or "", "yellow")], grow=6, needs=100),
]
_FAILURE_COLUMNS: list[Column[FailureGroup]] = [
    Column("FAILED", 6, lambda group, _: [str(group["count"])], right=True),
    Column("CAUSE", 20, lambda group, _: [(group["kind"], "red"), f" {group['message'] or ''}"], grow=1),
]


def _parameter_column(name: str, trials: list[TrialReport]) -> Column[TrialReport]:
    def setting(trial: TrialReport) -> str:
        return number(trial["params"].get(name))

    width = max(map(len, [name, *map(setting, trials)]))
    return Column(name, min(20, width), lambda trial, _: [setting(trial)], right=True)


class SweepsScreen(MainPage):
    AUTO_FOCUS = "#trials"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Open", key_display="⏎", tooltip="Open the trial's log"),
        Binding("d", "open('Diagnosis')", "Why", tooltip="Diagnose the trial, or one of a group of failures"),
        Binding("tab", "app.focus_next", "Panel"),
        Binding("a", "turn", "Axis", tooltip="Chart the next parameter against the result"),
        Binding("c", "compare", "Curves", tooltip="Compare the best trials' curves"),
        Binding("s", "stop_sweep", "Stop", tooltip="Stop the sweep, after asking"),
        Binding("r", "retry", "Retry", tooltip="Run the trials that did not succeed again"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._lists: dict[str, list[Sweep]] = {}  # by node
        self._sweep: Sweep | None = None
        self._axis = 0
        self._fetched: dict[str, object] = {}
        self._busy: set[str] = set()

    @property
    def subject(self) -> Run | None:
        if self._failures.has_focus and (group := self._failures.current):
            return self.board.runs.get(group["runs"][0])
        trial = self._trials.current
        return self.board.runs.get(trial["run"] or "") if trial else None

    def body(self) -> ComposeResult:
        self._sweeps = Table(_SWEEP_COLUMNS, lambda sweep: sweep["id"], id="sweeps")
        self._trials: Table[TrialReport] = Table([], lambda trial: trial["number"], id="trials")
        self._failures = Table(_FAILURE_COLUMNS, lambda group: group["fingerprint"], id="failures")
        self._summary, self._charts = Bar(classes="status"), [ParameterChart(), ParameterChart()]
        self._empty = Static(_FIRST_STEPS, id="empty")
        self._empty.display = self._failures.display = False
        yield from (self._sweeps, self._summary)
        yield Horizontal(self._trials, Vertical(*self._charts), id="leaderboard")
        yield from (self._failures, self._empty)

    def _is_due(self, task: str, version: object) -> bool:
        """Once for each version, and never twice at a time."""
        if task in self._busy or self._fetched.get(task) == version:
            return False
        self._busy.add(task)
        self._fetched[task] = version
        return True

    async def _rest(self, task: str) -> None:
        await asyncio.sleep(_REFRESH_SECONDS)
        self._busy.discard(task)
        self.catch_up()

    @on(Table.Moved, "#sweeps")
    def _choose_sweep(self) -> None:
        if chosen := self._sweeps.current:
            self._fetched.pop(chosen["id"], None)
        self.update()

    def update(self) -> None:
        for node in self.board.nodes.values():
            if node.connected and self._is_due(f"node {node.name}", self.board.milestones):
                start_work(self, self._fetch_list, node.name, alone=False)
        chosen = self._sweeps.current
        if chosen and self._is_due(chosen["id"], self.board.milestones):
            start_work(self, self._fetch_sweep, chosen, alone=False)
        self._trials.redraw()
        self._draw()

    async def _fetch_list(self, node: str) -> None:
        try:
            self._lists[node] = await in_thread(self.board.client.sweeps, node=node)
        except OrchestratorError as error:
            self._summary.show(line(" ", trouble(error)))
        parts = (sweep for listed in self._lists.values() for sweep in listed)
        # One that spans nodes is unfinished while any part is.
        sweeps = {part["id"]: part for part in sorted(parts, key=lambda part: part["ended"] is None)}
        self._sweeps.styles.height = min(len(sweeps) + 1, max(3, self.size.height // 6))
        self._sweeps.show(sorted(sweeps.values(), key=lambda sweep: -sweep["created"]))
        self._empty.display = not sweeps
        await self._rest(f"node {node}")

    async def _fetch_sweep(self, chosen: Sweep) -> None:
        nodes = [
            node
            for node, listed in self._lists.items()
            if self.board.nodes[node].connected and any(part["id"] == chosen["id"] for part in listed)
        ]
        try:
            if not nodes:
                raise OrchestratorError("This sweep's node is down.")
            found = await in_thread(self.board.client.sweep_show, chosen, nodes=nodes)
            if (current := self._sweeps.current) and current["id"] == found["id"]:
                self._show(found)
        except OrchestratorError as error:
            if self._sweep and self._sweep["id"] != chosen["id"]:
                self._trials.show([])
                self._failures.show([])
                self._sweep = None
                self._draw()
            self._summary.show(line(" ", trouble(error)))
        await self._rest(chosen["id"])

    def _parameters(self) -> list[str]:
        return parameter_names(self._sweep) if self._sweep else []

    def _result(self, trial: TrialReport, width: int) -> list[Piece]:
        if trial["value"] is not None:
            if self._sweep and trial == self._sweep["best"]:
                return [(number(trial["value"]), "bold green")]
            return [(number(trial["value"]), None if trial["sound"] else "dim")]
        run, metric = self.board.runs.get(trial["run"] or ""), self._sweep and self._sweep["metric"]
        return [(number(run["latest"].get(metric)), "dim")] if run and metric else []

    def _show(self, sweep: Sweep) -> None:
        another = not self._sweep or self._sweep["id"] != sweep["id"]
        self._sweep, trials = sweep, leaderboard(sweep)
        self._trials.columns = [
            Column("#", 3, lambda trial, _: [(str(trial["number"]), "dim")], right=True),
            Column((sweep["metric"] or "").upper()[:12], 9, self._result, right=True),
            Column("STATE", 11, lambda trial, _: [state_cell(trial["state"])]),
            *(_parameter_column(name, trials) for name in self._parameters()),
            Column("RUN", 10, lambda trial, _: [(trial["run"] or "", "dim")], needs=70),
        ]
        self._trials.show(trials, from_top=another)
        self._failures.display = bool(sweep["failures"])
        self._failures.styles.height = min(len(sweep["failures"]) + 1, max(4, self.size.height // 6))
        self._failures.show(sweep["failures"])
        done = sum(trial["state"] not in ("queued", "running") for trial in trials)
        best = f"best {number(sweep['best']['value'])}  " if sweep["best"] else ""
        self._summary.show(
            line(
                (f" {sweep['name'] or sweep['id']}  ", "bold"),
                f"{done} of {len(trials)} trials done  ",
                (best, "green"),
                ("a node is missing  " if sweep["stale"] else "", "red"),
                (sweep["note"] or "", "yellow"),
            ),
            line((f" {sweep['gpu_hours']:.2f} GPU-hours ", "dim")),
        )
        self._draw()

    def _draw(self) -> None:
        names = self._parameters()
        for index, chart in enumerate(self._charts):
            chart.display = index < (max(1, len(names)) if self.has_class("-tall") else 1)
            if chart.display:
                chart.show(self._sweep, names[(self._axis + index) % len(names)] if names else None)

    @on(Table.Chosen, "#trials, #failures")
    def _open_chosen(self) -> None:
        self.action_open()

    def action_open(self, tab: str = "Log") -> None:
        if self._sweeps.has_focus:
            self._trials.focus()
        else:
            super().action_open(tab)

    def action_turn(self) -> None:
        self._axis = (self._axis + 1) % max(1, len(self._parameters()))
        self._draw()

    def action_compare(self) -> None:
        from orchestrator.tui.screens.compare import CompareScreen

        found = (self.board.runs.get(trial["run"] or "") for trial in self._trials.rows)
        if len(runs := [run for run in found if run and run["started"]][:_COMPARED]) < 2:
            self.voice.say("Fewer than two trials have started.")
        else:
            self.app.push_screen(CompareScreen(runs))

    def _ask_to(self, verb: str, consequence: str, act: Callable[..., Sweep]) -> None:
        if sweep := self._sweeps.current:
            question = f"{verb} the sweep {sweep['name'] or sweep['id']}?{self.whose(sweep['owner'])}"
            self.confirm(
                verb,
                question,
                consequence,
                lambda: f"The sweep is now {act(sweep, any_owner=True)['state']}.",
            )

    def action_stop_sweep(self) -> None:
        self._ask_to(
            "Stop", "Its running trials are stopped, and no more start.", self.board.client.sweep_stop
        )

    def action_retry(self) -> None:
        consequence = "The trials that failed, were lost or never finished are queued again."
        self._ask_to("Retry", consequence, self.board.client.sweep_retry)
