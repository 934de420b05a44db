"""A chart, or a few words in its place."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container
from textual.widgets import Static

from orchestrator.protocol.curves import Point
from orchestrator.tui.background import in_thread, start_work

if TYPE_CHECKING:
    from orchestrator.tui.widgets.plot import Plot


class Curve(NamedTuple):
    points: list[Point]
    colour: str
    marker: str | None = None  # with one, the points are not joined


class Drawing(NamedTuple):
    curves: list[Curve]
    smoothing: float = 0
    thin: bool = True  # the points are in order of time, so neighbours may be merged
    log_x: bool = False
    log_y: bool = False
    categories: tuple[str, ...] = ()  # the names of x = 0, 1, ...


class Chart(Container):
    def __init__(self) -> None:
        super().__init__()
        self._words = Static(classes="advice")
        self._plot: Plot | None = None
        self._drawing: Drawing | None = None
        self._loading_plot = False

    def compose(self) -> ComposeResult:
        yield self._words

    def explain(self, text: Text) -> None:
        if self._drawing or text != self._words.content:
            self._drawing = None
            self._words.update(text)
            self._show()

    def draw(self, drawing: Drawing) -> None:
        if drawing == self._drawing:
            return
        self._drawing = drawing
        if self._plot:
            self._show()
        elif not self._loading_plot:
            self._loading_plot = True
            start_work(self, self._load_plot, alone=False)

    async def _load_plot(self) -> None:
        """Importing NumPy takes longer than a key may wait."""
        plot: Plot = (await in_thread(importlib.import_module, "orchestrator.tui.widgets.plot")).Plot()
        await self.mount(plot)
        self._plot = plot
        self._show()

    def _show(self) -> None:
        self._words.display = not (self._plot and self._drawing)
        if self._plot:
            self._plot.display = bool(self._drawing)
            if self._drawing:
                self._plot.draw(self._drawing)
