"""A table that draws only the rows in view, so that five thousand cost no more than fifty."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from rich.segment import Segment
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from orchestrator.tui.text import Piece, line

Row = TypeVar("Row")
_GAP = 2


@dataclass(frozen=True)
class Column(Generic[Row]):
    title: str
    width: int
    cell: Callable[[Row, int], Sequence[Piece]]  # given the row, and the column's actual width
    grow: int = 0  # its share of the room that is left over
    needs: int = 0  # a narrower table leaves it out
    right: bool = False
    order: Callable[[Row], Any] | None = None
    # What it returns, if anything, fills the rest of the line. It is given the table's width.
    spill: Callable[[Row, int], Sequence[Piece]] | None = None


class Table(ScrollView, Generic[Row], can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"table--header", "table--cursor"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", "Up", show=False),
        Binding("down,j", "move(1)", "Down", show=False),
        Binding("pageup", "page(-1)", "Page up", show=False),
        Binding("pagedown", "page(1)", "Page down", show=False),
        Binding("home,g", "move(-1000000000)", "First", show=False),
        Binding("end,G", "move(1000000000)", "Last", show=False),
    ]

    @dataclass
    class Event(Message):
        table: Table[Any]

        @property
        def control(self) -> Table[Any]:
            return self.table

    class Moved(Event):
        """Another row is under the cursor."""

    class Chosen(Event):
        """A click on the row that was under the cursor already."""

    class Scrolled(Event):
        """Other rows are in view."""

    @dataclass
    class HeaderClicked(Message):
        column: Column[Any]

    def __init__(
        self, columns: Sequence[Column[Row]], key: Callable[[Row], Hashable], *, id: str | None = None
    ) -> None:
        super().__init__(id=id)
        self.columns = columns
        self.rows: Sequence[Row] = []
        self.cursor = 0
        self.title_marks: dict[str, str] = {}
        self.when_empty = ""
        self._key = key
        self._steered = False
        self._columns_now: list[tuple[Column[Row], int]] = []
        self._drawn: dict[int, tuple[object, Strip]] = {}

    @property
    def current(self) -> Row | None:
        return self.rows[self.cursor] if self.rows else None

    @property
    def in_view(self) -> Sequence[Row]:
        return self.rows[self.scroll_offset.y :][: self._room]

    @property
    def columns_shown(self) -> list[Column[Row]]:
        return [column for column in self.columns if column.needs <= self.size.width]

    @property
    def _room(self) -> int:
        return max(1, self.size.height - 1)

    def show(self, rows: Sequence[Row], *, from_top: bool = False) -> None:
        """Once it has been moved, the cursor stays on its row wherever that goes."""
        before = None if self.current is None else self._key(self.current)
        keys, old_cursor = list(map(self._key, rows)), self.cursor
        self._steered = self._steered and not from_top
        self.rows, self.virtual_size = rows, Size(0, len(rows) + 1)
        kept = keys.index(before) if before in keys else min(self.cursor, len(rows) - 1)
        self.cursor = max(0, kept) if self._steered else 0
        if self.cursor != old_cursor or from_top:
            self._reveal_cursor()
        if before != (keys[self.cursor] if keys else None):
            self.post_message(self.Moved(self))
        self.redraw()

    def redraw(self) -> None:
        """Repaints only the lines whose cells have changed."""
        layout = self._layout()
        for y in range(self.size.height):
            if y not in self._drawn or self._drawn[y][0] != self._cells(y, layout):
                self.refresh(Region(0, y, self.size.width, 1))

    def action_move(self, by: int) -> None:
        before, self._steered = self.cursor, bool(self.rows)
        self.cursor = max(0, min(len(self.rows) - 1, self.cursor + by))
        self._reveal_cursor()
        if self.cursor != before:
            self.redraw()
            self.post_message(self.Moved(self))

    def action_page(self, direction: int) -> None:
        self.action_move(direction * self._room)

    def centre_on(self, index: int) -> None:
        self.action_move(index - self.cursor)
        self.scroll_to(y=max(0, index - self._room // 2), animate=False, immediate=True, force=True)

    def _reveal_cursor(self) -> None:
        top = min(self.cursor, max(self.scroll_offset.y, self.cursor - self._room + 1))
        self.scroll_to(y=top, animate=False, immediate=True, force=True)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.post_message(self.Scrolled(self))

    def on_resize(self) -> None:
        self._reveal_cursor()
        self.post_message(self.Scrolled(self))

    def on_focus(self) -> None:
        self._drawn = {}

    def on_blur(self) -> None:
        self._drawn = {}

    def on_click(self, event: events.Click) -> None:
        if (spot := event.get_content_offset(self)) is None:
            return
        index, edge = spot.y - 1 + self.scroll_offset.y, 1
        if spot.y == 0:
            for column, width in self._layout():
                if edge <= spot.x < edge + width + _GAP:
                    self.post_message(self.HeaderClicked(column))
                edge += width + _GAP
        elif index == self.cursor and self._steered:
            self.post_message(self.Chosen(self))
        elif index < len(self.rows):
            self.action_move(index - self.cursor)

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._drawn = {}

    def _layout(self) -> list[tuple[Column[Row], int]]:
        columns = self.columns_shown
        used = 1 + sum(column.width + _GAP for column in columns) - _GAP
        spare = max(0, self.scrollable_content_region.width - used - 1)
        shares = sum(column.grow for column in columns) or 1
        return [(column, column.width + spare * column.grow // shares) for column in columns]

    def _cells(
        self, y: int, layout: list[tuple[Column[Row], int]]
    ) -> tuple[str | None, list[tuple[Sequence[Piece], int, bool]]]:
        """All that a line's looks depend on."""
        index = y - 1 + self.scroll_offset.y
        if y == 0:
            return "table--header", [
                ([column.title + self.title_marks.get(column.title, "")], width, column.right)
                for column, width in layout
            ]
        if index >= len(self.rows):
            return None, [([(self.when_empty, "dim")], self.size.width, False)] if y == 1 else []
        row, cells = self.rows[index], []
        for place, (column, width) in enumerate(layout):
            if column.spill and (pieces := column.spill(row, self.size.width)):
                cells.append((pieces, sum(rest + _GAP for _, rest in layout[place:]) - _GAP, False))
                break
            cells.append((column.cell(row, width), width, column.right))
        return "table--cursor" if index == self.cursor and self.can_focus else None, cells

    def render_lines(self, crop: Region) -> list[Strip]:
        self._columns_now = self._layout()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        content = role, cells = self._cells(y, self._columns_now)
        style = self.get_component_rich_style(role) if role else self.rich_style
        if y not in self._drawn or self._drawn[y][0] != content:
            segments = [Segment("▌" if role == "table--cursor" else " ")]
            for pieces, width, right in cells:
                text = line(*pieces)
                text.truncate(width, overflow="ellipsis")
                text.align("right" if right else "left", width)
                segments += [*text.render(self.app.console), Segment(" " * _GAP)]
            self._drawn[y] = content, Strip(segments).apply_style(style).simplify()
        return self._drawn[y][1].crop_extend(0, self.size.width, style)
