"""What each thread of a live run is doing."""

from __future__ import annotations

import time
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widget import Widget

from orchestrator.client.phrases import headline, moment
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.tui.background import in_thread, start_work
from orchestrator.tui.panes.pane import Pane
from orchestrator.tui.text import line, trouble
from orchestrator.tui.widgets.lines_view import Entry, LinesView


class StacksPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "capture", "Again", tooltip="Take the stacks again")
    ]

    def compose(self) -> ComposeResult:
        self._view = LinesView()
        yield self._view

    def start(self) -> Widget:
        self.action_capture()
        return self._view

    def action_capture(self) -> None:
        self._view.present("Taking the stacks…", [])
        start_work(self, self._capture)

    async def _capture(self) -> None:
        try:
            found = await in_thread(self.client.stacks, self.run)
        except OrchestratorError as error:
            self._view.present("No stacks", [Entry(line(trouble(error)))])
            return
        finding = found["finding"]
        texts = [
            line((text, None if text[:1].isspace() else "bold cyan")) for text in found["text"].split("\n")
        ]
        if finding["kind"] == "deadlock":
            texts[:0] = [line(("deadlock  ", "bold red"), headline(finding)), line(finding["advice"]), line()]
        title = "Saved while it lived" if found["saved"] else f"Taken at {moment(time.time())}"
        self._view.present(title, [Entry(text) for text in texts])
