"""Writing to the terminal. Whatever came from elsewhere is shown as text, never obeyed."""

from __future__ import annotations

import codecs
import json
import os
import re
import sys
import unicodedata
from collections.abc import Sequence
from typing import Any, TextIO

import click

from orchestrator.client.phrases import CONTROL_SEQUENCE, Tinted, printable

_HARMLESS = r"\x1b\[(?:[0-9;:]*m|[012]?K|1?A)"  # colours, and what progress bars need to redraw
_UNFINISHED = r"\x1b(?:\[[0-?]{0,64}|[\]PX^_][^\x07\x1b\n]{0,256})?\Z"
Cell = str | Tinted


def paint(text: str, colour: str | None, stream: TextIO | None = None) -> str:
    """Safe text, in a colour, `bold` or `dim` where the stream is a terminal."""
    text = printable(text)
    if not colour or os.environ.get("NO_COLOR") or not (stream or sys.stdout).isatty():
        return text
    if colour in ("bold", "dim"):
        return click.style(text, bold=colour == "bold" or None, dim=colour == "dim" or None)
    return click.style(text, fg=colour)


def show(*cells: Cell, to: TextIO | None = None) -> None:
    """One line, from pieces."""
    stream = to or sys.stdout
    line = "".join(paint(cell, None) if isinstance(cell, str) else paint(*cell, stream) for cell in cells)
    stream.write(line.encode(stream.encoding, "replace").decode(stream.encoding) + "\n")


def say(text: str, tone: str = "notice") -> None:
    """The orchestrator's own words, which go to stderr."""
    sys.stdout.flush()
    if tone == "error":
        show(("Error: ", "red"), text, to=sys.stderr)
    else:
        show((text, "dim" if tone == "notice" else None), to=sys.stderr)


def show_json(document: Any) -> None:
    # Indenting takes the slow encoder, which a program that reads ten thousand runs would feel.
    print(json.dumps(document, indent=2 if sys.stdout.isatty() else None, allow_nan=False))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)


def show_table(
    header: Sequence[str] | None, rows: Sequence[Sequence[Cell]], to: TextIO | None = None
) -> None:
    """Aligned columns, less those that are empty. On a terminal, the last is cut to fit."""
    stream = to or sys.stdout
    table: list[list[Tinted]] = [
        [(cell, None) if isinstance(cell, str) else cell for cell in row] for row in rows
    ]
    used = [index for index in range(len(table[0]) if table else 0) if any(row[index][0] for row in table)]
    if header and table:
        table.insert(0, [(title, "bold") for title in header])
    table = [
        [(printable(row[i][0]).replace("\n", "\\n").replace("\t", " "), row[i][1]) for i in used]
        for row in table
    ]
    widths = [max(_width(row[index][0]) for row in table) for index in range(len(used) - 1)]
    room = None
    if header and stream.isatty():
        columns = os.get_terminal_size(stream.fileno()).columns or 80
        room = max(20, columns - sum(widths) - 2 * len(widths))
    for *first, (last, colour) in table:
        cells: list[Cell] = [
            (text + " " * (width - _width(text) + 2), tint)
            for (text, tint), width in zip(first, widths, strict=True)
        ]
        if room and len(last) > room:
            last = last[: room - 1] + "…"
        show(*cells, (last, colour), to=stream)


class LogWriter:
    """A job's bytes: untouched into a pipe or file, and less any harmful sequence on a terminal."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = stream or sys.stdout
        self._on_terminal = self._stream.isatty()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._line_open = False

    def __call__(self, data: bytes) -> None:
        if self._on_terminal:
            text = self._held + self._decoder.decode(data)
            cut = re.search(_UNFINISHED, text[-300:])
            self._held = cut[0] if cut else ""
            text = text[: len(text) - len(self._held)]
            data = re.sub(f"({_HARMLESS})|{CONTROL_SEQUENCE}", r"\1", text).encode()
            self._line_open = not text.endswith("\n") if text else self._line_open
        self._stream.flush()  # what was printed as text comes first
        self._stream.buffer.write(data)
        self._stream.buffer.flush()

    def close(self) -> None:
        """Leaves the terminal without the job's colour, at the start of a line."""
        if self._on_terminal:
            self._stream.flush()
            self._stream.buffer.write(b"\x1b[0m\n" if self._line_open else b"\x1b[0m")
            self._stream.buffer.flush()
            self._line_open = False
