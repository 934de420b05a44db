"""What the tabs of a run have in common."""

from __future__ import annotations

from textual.containers import Vertical
from textual.widget import Widget

from orchestrator.client import Client
from orchestrator.protocol.views import Run


class Pane(Vertical):
    def __init__(self, client: Client, run: Run) -> None:
        super().__init__()
        self.client, self.run = client, run

    def start(self) -> Widget:
        """Fetches what the tab shows, and returns what takes the keys."""
        raise NotImplementedError

    def stop(self) -> None:
        """Ends whatever need not go on out of sight."""

    def outdated(self) -> None:
        """The run's state or alerts have changed."""

    def enter(self) -> None:
        self.display = True
        self.screen.set_focus(self.start(), scroll_visible=False)

    def leave(self) -> None:
        self.display = False
        self.stop()

    def track(self, run: Run) -> None:
        before, self.run = self.run, run
        if any(before[key] != run[key] for key in ("state", "alerts", "stale")):
            self.outdated()
