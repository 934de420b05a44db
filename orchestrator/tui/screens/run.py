"""One run, in tabs."""

from __future__ import annotations

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container

from orchestrator.client.phrases import duration, state_label
from orchestrator.protocol.views import Run
from orchestrator.tui.panes.details import DetailsPane
from orchestrator.tui.panes.diagnosis import DiagnosisPane
from orchestrator.tui.panes.log import LogPane
from orchestrator.tui.panes.metrics import MetricsPane
from orchestrator.tui.panes.pane import Pane
from orchestrator.tui.panes.search import SearchPane
from orchestrator.tui.panes.stacks import StacksPane
from orchestrator.tui.run_columns import staleness
from orchestrator.tui.screens.actions import RUN_ACTIONS, ActionPage
from orchestrator.tui.screens.page import BACK
from orchestrator.tui.text import line, name_of
from orchestrator.tui.widgets.bars import Bar, tabs

_TABS: dict[str, tuple[type[Pane], str]] = {
    "Log": (LogPane, "Show the log"),
    "Metrics": (MetricsPane, "Show the charts"),
    "Diagnosis": (DiagnosisPane, "Show why it failed or hangs"),
    "Stacks": (StacksPane, "Show what each thread is doing"),
    "Source": (SearchPane, "Search the target's torch"),
    "Details": (DetailsPane, "Show the command, snapshot and environment"),
}


class RunScreen(ActionPage):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        BACK,
        Binding("d", "show('Diagnosis')", "Why"),
        *(
            Binding(str(number), f"show({title!r})", title, show=False, tooltip=purpose)
            for number, (title, (_, purpose)) in enumerate(_TABS.items(), 1)
        ),
        *RUN_ACTIONS,
    ]

    def __init__(self, run: Run, tab: str = "Log") -> None:
        super().__init__()
        self._run, self._tab = run, tab
        self._panes: dict[str, Pane] = {}

    @property
    def subject(self) -> Run:
        self._run = self.board.runs.get(self._run["id"], self._run)
        return self._run

    def _new_pane(self, tab: str) -> Pane:
        kind, _ = _TABS[tab]
        self._panes[tab] = kind(self.board.client, self.subject)
        return self._panes[tab]

    def body(self) -> ComposeResult:
        self._tabs, self._holder = Bar(id="tabs"), Container(self._new_pane(self._tab))
        yield from (self._tabs, self._holder)

    def on_mount(self) -> None:
        self._panes[self._tab].enter()

    def heading(self) -> tuple[Text, Text]:
        run = self.subject
        identity = "" if name_of(run) == run["id"] else f"{run['id']}  "
        clock = (staleness(self.board, run), "yellow") if run["stale"] else duration(run)
        return (
            line((f" {name_of(run)}  ", "bold"), (f"{identity}{run['owner']} on {run['target']}", "dim")),
            line(" ", state_label(run), "  ", clock, " "),
        )

    def update(self) -> None:
        self._tabs.show(tabs(list(_TABS), self._tab, "screen.show"))
        self._panes[self._tab].track(self.subject)

    async def action_show(self, tab: str) -> None:
        if tab == self._tab:
            return
        with self.app.batch_update():
            self._panes[self._tab].leave()
            if tab not in self._panes:
                await self._holder.mount(self._new_pane(tab))
            self._tab = tab
            self._panes[tab].run = self.subject
            self._panes[tab].enter()
            self.update()
