"""A search box over the sources installed in the run's environment."""

from __future__ import annotations

import re
from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.widget import Widget
from textual.widgets import Input

from orchestrator.client.sources import SourceMatch
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.units import counted
from orchestrator.tui.background import in_thread, start_work
from orchestrator.tui.panes.pane import Pane
from orchestrator.tui.text import Piece, line, place_cell, trouble
from orchestrator.tui.widgets.bars import Bar
from orchestrator.tui.widgets.prompt import Prompt
from orchestrator.tui.widgets.source_view import SourceView, Spot
from orchestrator.tui.widgets.table import Column, Table

_IN_PACKAGE = re.compile(r"(?:-p +(\S+) +)?(.*)", re.DOTALL)


def _where(match: SourceMatch, width: int) -> list[Piece]:
    return [(place_cell(match["file"], match["line"], width), "magenta")]


_COLUMNS: list[Column[SourceMatch]] = [
    Column("WHERE", 24, _where, grow=2),
    Column("", 20, lambda match, _: [match["text"].strip()], grow=3),
]


class SearchPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(
            "slash",
            "search",
            "Search",
            priority=True,
            tooltip="Search the target's sources for a regular expression",
        )
    ]

    def compose(self) -> ComposeResult:
        self._matches = Table(_COLUMNS, id, id="matches")
        self._source, self._status = SourceView(self.client, self.run), Bar(classes="status")
        self._prompt = Prompt("A regular expression; `-p transformers RE` for another package", self._matches)
        self._package = "torch"
        self._status.show(line(f" Search the torch of this run's environment on {self.run['target']}."))
        yield from (Container(self._matches, self._source, classes="split"), self._status, self._prompt)

    def start(self) -> Widget:
        self._prompt.display = not self._matches.rows
        return self._prompt if self._prompt.display else self._matches

    def action_search(self) -> None:
        self._prompt.open()

    @on(Input.Submitted)
    def _begin(self, event: Input.Submitted) -> None:
        if (query := _IN_PACKAGE.fullmatch(event.value.strip())) and query[2]:
            start_work(self, self._search, query[1] or "torch", query[2])

    async def _search(self, package: str, pattern: str) -> None:
        self._status.show(line(f" Searching {package}…"))
        try:
            matches = await in_thread(self.client.src_grep, pattern, package=package, run=self.run)
        except OrchestratorError as error:
            self._status.show(line(" ", trouble(error)))
            return
        self._package = package
        self._status.show(line(f" {counted(len(matches), 'line')} in {package} with ", (pattern, "yellow")))
        self._source.present("", [])
        self._matches.show(matches, from_top=True)

    @on(Table.Moved, "#matches")
    def _show_source(self) -> None:
        if match := self._matches.current:
            file, number = match["file"], match["line"]
            self._source.visit(Spot(file, file, number, {number: ("▶", "yellow")}, package=self._package))
