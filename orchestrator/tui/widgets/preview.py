"""The chosen run's curve and the end of its log, beneath the table of runs."""

from __future__ import annotations

from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.timer import Timer

from orchestrator.client import Client
from orchestrator.protocol.views import Run
from orchestrator.tui.widgets.curves_view import CurvesView
from orchestrator.tui.widgets.log_view import LogView

_SETTLE_SECONDS = 0.15  # a cursor on its way elsewhere fetches nothing


class Preview(Horizontal):
    def __init__(self, client: Client) -> None:
        super().__init__()
        self._curves, self._log = CurvesView(client), LogView(client)
        self._curves.can_focus = self._log.can_focus = self.display = False
        self._shown: object = None
        self._timer: Timer | None = None

    def compose(self) -> ComposeResult:
        yield from (self._curves, self._log)

    def show(self, run: Run | None) -> None:
        if self._shown == (shown := run and (run["id"], run["started"])):
            return
        self._shown = shown
        if self._timer:
            self._timer.stop()
        if run:
            self.display = True
            self._timer = self.set_timer(_SETTLE_SECONDS, lambda: self._open(run))
        else:
            self._open(None)
            if self.screen.is_current:  # beneath another screen it keeps its room, so nothing jumps on return
                self.display = False

    def _open(self, run: Run | None) -> None:
        self._curves.open([run] if run else [])
        self._log.open(run)
