"""Long text under a title, wrapped to the width and drawn only where it is in view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from orchestrator.tui.text import Piece, wrapped
from orchestrator.tui.widgets.table import Column, Table


class Entry(NamedTuple):
    text: Text
    margin: Piece = ""


class LinesView(Table[tuple[int, Entry]]):
    def __init__(self, *, margin: int = 0) -> None:
        super().__init__([], lambda row: row[0])
        self._margin = margin
        self._entries: Sequence[Entry] = []
        self._centre: int | None = None

    def present(self, title: str, entries: Sequence[Entry], centre: int | None = None) -> None:
        self.columns = [Column(title, 1, lambda row, _: [row[1].text], grow=1)]
        if self._margin:
            self.columns = [
                Column("", self._margin, lambda row, _: [row[1].margin], right=True),
                *self.columns,
            ]
        self._entries, self._centre = entries, centre
        self._wrap()

    def on_resize(self) -> None:
        self._wrap()

    def _wrap(self) -> None:
        width, centre = max(20, self.size.width - self._margin - 5), 0
        rows: list[Entry] = []
        for index, entry in enumerate(self._entries):
            if index == self._centre:
                centre = len(rows)
            for part, text in enumerate(wrapped(entry.text, width)):
                rows.append(Entry(text, "" if part else entry.margin))
        self.show(list(enumerate(rows)), from_top=True)
        self.call_after_refresh(self.centre_on, centre)
