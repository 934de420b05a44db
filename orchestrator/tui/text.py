"""Text for the screen. Widgets are given these objects and never a string, so nothing is read as markup."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from rich.cells import chop_cells
from rich.table import Table
from rich.text import Text

from orchestrator.client.phrases import Tinted, number, printable
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.views import Run

Piece = str | Tinted | Text  # a Text has been made safe already
_LEVELS = "▁▂▃▄▅▆"  # taller ones would touch the row above


def words(*pieces: Piece) -> Text:
    text = Text(end="")
    for piece in pieces:
        if isinstance(piece, Text):
            text.append_text(piece)
        else:
            content, style = (piece, None) if isinstance(piece, str) else piece
            text.append(printable(content), style)
    return text


def line(*pieces: Piece) -> Text:
    text = words(*pieces)
    text.plain = text.plain.replace("\n", " ").replace("\t", " ")
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def wrapped(text: Text, width: int) -> list[Text]:
    """Broken where a terminal would break it."""
    if text.cell_len <= width:
        return [text]
    return list(text.divide(list(itertools.accumulate(map(len, chop_cells(text.plain, width))))[:-1]))


def paragraphs(parts: Iterable[Text]) -> Text:
    return Text("\n").join(parts)


def labelled(rows: Iterable[tuple[str, Piece]], style: str = "dim") -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style=style, no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        grid.add_row(words(label), words(value))
    return grid


def name_of(run: Run) -> str:
    """A trial goes by its parameters."""
    settings = " ".join(f"{name}={number(value)}" for name, value in (run["params"] or {}).items())
    return settings or run["name"] or run["id"]


def place_cell(file: str, number: int, width: int) -> str:
    """The end of a path says more than its start."""
    place = f"{file}:{number}"
    return place if len(place) <= width else f"…{place[1 - width :]}"


def trouble(error: OrchestratorError) -> Text:
    return words((error.message, "yellow"), " ", (error.hint, "dim"))


def sparkline(values: Sequence[float], width: int, top: float | None = None) -> str:
    """From lowest to highest, or from zero to `top`."""
    if len(values) > width > 1:
        values = [values[index * (len(values) - 1) // (width - 1)] for index in range(width)]
    low, high = (0.0, top) if top else (min(values, default=0), max(values, default=0))
    shares = ((value - low) / ((high - low) or 1) for value in values)
    return "".join(_LEVELS[round(max(0, min(1, share)) * (len(_LEVELS) - 1))] for share in shares)


def gauge(share: float, width: int, colour: str) -> list[Piece]:
    filled = round(max(0, min(1, share)) * width)
    return [("━" * filled, colour), ("─" * (width - filled), "dim")]
