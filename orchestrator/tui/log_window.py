"""A stretch of a log, as the lines that a terminal would show. The rest of the log stays on the target."""

from __future__ import annotations

import bisect
import re
from dataclasses import dataclass

from rich.ansi import AnsiDecoder
from rich.text import Text

from orchestrator.client.phrases import CONTROL_SEQUENCE, printable

MAX_LINES = 4000
_MAX_LINE_BYTES = 4096
_UP = re.compile(rb"\x1b\[1?A")
_HALF_AN_UP = re.compile(rb"\x1b(?:\[1?)?\Z")
_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,40}m")
_RESETS = (b"\x1b[m", b"\x1b[0m", b"\x1b[00m")
_ERASE = re.compile(r"\x1b\[[012]?K")
_ALL_BUT_COLOURS = re.compile(rf"(\x1b\[[0-9;]{{0,40}}m)|{CONTROL_SEQUENCE}")


@dataclass(slots=True)
class Line:
    offset: int
    data: bytes = b""
    colours: bytes = b""  # those that earlier lines left on

    @property
    def is_redrawn(self) -> bool:
        return b"\r" in self.data.rstrip(b"\r")


def _without_backspaces(text: str) -> str:
    kept: list[str] = []
    for character in text:
        if character != "\b":
            kept.append(character)
        elif kept:
            kept.pop()
    return "".join(kept)


def drawn(line: Line) -> Text:
    """Its colours kept, its carriage returns obeyed, and every other control sequence dropped."""
    decoder, shown = AnsiDecoder(), Text()
    decoder.decode_line(line.colours.decode())
    for stroke in line.data.decode(errors="replace").rstrip("\r").split("\r")[-3:]:
        harmless = _ALL_BUT_COLOURS.sub(r"\1", _without_backspaces(stroke) if "\b" in stroke else stroke)
        text = decoder.decode_line("\x1b".join(map(printable, harmless.split("\x1b"))))
        text.expand_tabs(8)
        shown = text if _ERASE.search(stroke) or len(text) >= len(shown) else text + shown[len(text) :]
    shown.rstrip()
    return shown


class LogWindow:
    """The last line is the one being written, so it is empty after a line break."""

    def __init__(self, start: int = 0) -> None:
        self.lines = [Line(start)]
        self.end = start
        self._above = 0  # how many lines a nested progress bar has moved up
        self._held = b""

    @classmethod
    def of(cls, start: int, data: bytes) -> LogWindow:
        """From anywhere in a log. A line that began earlier is left out, unless it is all there is."""
        skip = data.rstrip(b"\n").find(b"\n") + 1 if start else 0
        window = cls(start + skip)
        window._write(data[skip:])
        return window

    @property
    def start(self) -> int:
        return self.lines[0].offset

    def index_at(self, offset: int) -> int:
        return max(0, bisect.bisect_right(self.lines, offset, key=lambda line: line.offset) - 1)

    def append(self, data: bytes, keep: int | None = None) -> None:
        """Lets go of the oldest lines, but not of the one at offset `keep`."""
        self._write(data)
        surplus = max(0, len(self.lines) - MAX_LINES)
        del self.lines[: surplus if keep is None else min(surplus, self.index_at(keep))]

    def prepend(self, start: int, data: bytes, keep: int) -> None:
        """`data` is what comes just before. Lets go of lines far beyond the one at offset `keep`."""
        *earlier, last = LogWindow.of(start, data).lines
        first = self.lines[0]
        first.offset, first.data = last.offset, last.data + first.data
        self.lines[:0] = earlier
        self._bound(len(earlier))
        if len(self.lines) > (limit := self.index_at(keep) + MAX_LINES):
            self.end, self._above, self._held = self.lines[limit].offset, 0, b""
            self.lines[limit:] = [Line(self.end)]

    def _write(self, data: bytes) -> None:
        offset, self.end = self.end - len(self._held), self.end + len(data)
        data = self._held + data
        self._held = cut[0] if (cut := _HALF_AN_UP.search(data[-3:])) else b""
        for number, piece in enumerate(data[: len(data) - len(self._held)].split(b"\n")):
            if number:
                self._next_line(offset)
            offset += len(piece) + 1
            for ups, stroke in enumerate(_UP.split(piece) if b"\x1b" in piece else (piece,)):
                if ups:
                    self._above = min(self._above + 1, len(self.lines) - 1)
                if stroke:
                    index = len(self.lines) - 1 - self._above
                    line = self.lines[index]
                    overwrites = ups or (number and line.data)
                    line.data += b"\r" + stroke if overwrites else stroke
                    self._bound(index)

    def _next_line(self, offset: int) -> None:
        if self._above:
            self._above -= 1
            return
        last = self.lines[-1]
        colours = last.colours
        for code in _COLOUR.findall(last.data) if b"\x1b" in last.data else ():
            colours = b"" if code in _RESETS else colours + code
        self.lines.append(Line(offset, b"", colours if len(colours) < 200 else b""))

    def _bound(self, index: int) -> None:
        """A progress bar forgets its old states. Any other long line goes on in another."""
        while len((line := self.lines[index]).data) > _MAX_LINE_BYTES:
            if (stroke := line.data.find(b"\r", len(line.data) - _MAX_LINE_BYTES, -1)) > 0:
                line.data = line.data[stroke:]
                return
            cut = _MAX_LINE_BYTES
            while cut > _MAX_LINE_BYTES - 3 and line.data[cut] & 0xC0 == 0x80:  # inside a character
                cut -= 1
            index += 1
            self.lines.insert(index, Line(line.offset + cut, line.data[cut:], line.colours))
            line.data = line.data[:cut]
