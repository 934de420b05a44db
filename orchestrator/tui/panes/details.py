"""The command, snapshot, environment and all else that is recorded of a run."""

from __future__ import annotations

from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.widget import Widget
from textual.widgets import Static

from orchestrator.client.phrases import facts
from orchestrator.protocol.views import Run
from orchestrator.tui.panes.pane import Pane
from orchestrator.tui.text import labelled


class DetailsPane(Pane):
    def compose(self) -> ComposeResult:
        self._facts = Static()
        self._shown: object = None
        yield VerticalScroll(self._facts, classes="prose")

    def start(self) -> Widget:
        return self.query_one(VerticalScroll)

    def track(self, run: Run) -> None:
        if self._shown != (rows := facts(run)):
            self._shown = rows
            self._facts.update(labelled(rows))
