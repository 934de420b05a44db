"""A chart of one metric, above a line about each."""

from __future__ import annotations

from typing import NamedTuple

from textual import on
from textual.app import ComposeResult
from textual.widget import Widget

from orchestrator.client.phrases import number
from orchestrator.protocol.curves import COUNT, HIGH, LOW, MEAN, Point, thinned
from orchestrator.tui.panes.pane import Pane
from orchestrator.tui.text import sparkline
from orchestrator.tui.widgets.curves_view import CurvesView
from orchestrator.tui.widgets.table import Column, Table

_SHAPE_POINTS = 120


class Summary(NamedTuple):
    name: str
    last: float
    whole: Point
    shape: list[float]


_COLUMNS: list[Column[Summary]] = [
    Column("METRIC", 14, lambda row, _: [row.name], grow=1),
    Column("LAST", 10, lambda row, _: [number(float(row.last))], right=True),
    Column("LOWEST", 10, lambda row, _: [number(float(row.whole[LOW]))], right=True),
    Column("HIGHEST", 10, lambda row, _: [number(float(row.whole[HIGH]))], right=True),
    Column("POINTS", 9, lambda row, _: [(f"{row.whole[COUNT]:,.0f}", "dim")], right=True),
    Column("TREND", 12, lambda row, width: [(sparkline(row.shape, width), "blue")], grow=5),
]


class MetricsPane(Pane):
    def compose(self) -> ComposeResult:
        self._curves = CurvesView(self.client)
        self._table = Table(_COLUMNS, lambda row: row.name)
        self._table.display = False
        self._summarised: object = None
        yield from (self._curves, self._table)

    def start(self) -> Widget:
        self._curves.open([self.run])
        return self._curves

    def stop(self) -> None:
        self._curves.rest()

    @on(CurvesView.Changed)
    def _summarise(self) -> None:
        if not (curves := self._curves.curves.get(self.run["id"])) or not curves.points:
            return
        if self._summarised != curves.cursor:
            self._summarised, rows = curves.cursor, []
            for name, points in curves.points.items():
                shape = thinned(points, _SHAPE_POINTS)
                rows.append(Summary(name, curves.last[name], thinned(shape, 1)[0], [p[MEAN] for p in shape]))
            self._table.display = True
            self._table.styles.height = min(len(rows) + 1, self.size.height // 3)
            with self.prevent(Table.Moved):
                self._table.show(rows)
        with self.prevent(Table.Moved):
            self._table.action_move(self._curves.names.index(self._curves.metric or "") - self._table.cursor)

    @on(Table.Moved)
    def _chart_chosen(self) -> None:
        if row := self._table.current:
            self._curves.choose(row.name)
        self._curves.focus()
