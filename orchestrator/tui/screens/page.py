"""What the screens share: the bars, and keeping up with the board."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen
from textual.widget import Widget

from orchestrator.tui.board import Board
from orchestrator.tui.text import line
from orchestrator.tui.voice import Voice
from orchestrator.tui.widgets.bars import Bar, KeyBar

if TYPE_CHECKING:
    from orchestrator.tui.app import Dashboard

_TICK_SECONDS = 2.0  # for the clocks on screen
BACK = Binding("escape", "dismiss", "Back", tooltip="Go back")


class Page(Screen[None]):
    @property
    def dashboard(self) -> Dashboard:
        return cast("Dashboard", self.app)

    @property
    def board(self) -> Board:
        return self.dashboard.board

    @property
    def voice(self) -> Voice:
        return self.dashboard.voice

    def body(self) -> ComposeResult:
        yield from ()

    def heading(self) -> tuple[Text, Text]:
        """The two ends of the top bar."""
        return Text(), Text()

    def update(self) -> None:
        """Brings the body up to date with the board."""

    def compose(self) -> ComposeResult:
        self._top_bar = Bar(id="top")
        yield self._top_bar
        yield from self.body()
        yield KeyBar()

    def on_mount(self) -> None:
        self.board.changed.subscribe(self, lambda _: self.catch_up())
        self.set_interval(_TICK_SECONDS, self.catch_up)

    def on_screen_resume(self) -> None:
        self.catch_up()

    def on_screen_suspend(self) -> None:
        if not self.is_current:
            # Textual keeps what its last thousand widgets painted, closed or not. A refresh drops that.
            for widget in self.walk_children(Widget, with_self=True):
                widget.refresh()

    def on_resize(self) -> None:
        self.call_after_refresh(self.catch_up)

    def catch_up(self) -> None:
        if self.is_current:
            left, right = self.heading()
            work = self.voice.work
            self._top_bar.show(left, line((f"{work[0]} {work[1]:.0%} ", "yellow")) if work else right)
            self.update()
