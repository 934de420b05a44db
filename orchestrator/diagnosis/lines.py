"""Turn an excerpt into the lines that the job's code wrote: no colours, prefixes or progress bars."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.diagnosis.excerpts import Excerpt
from orchestrator.diagnosis.prefixes import learn_prefix, strip_known
from orchestrator.diagnosis.text import without_colours

MAX_LINE_CHARACTERS = 4000

#: The end of a tqdm bar. A bar has no newline, so whatever is printed next is glued to it.
_BAR_END = re.compile(r"\[[\d:]{4,12}(?:<[\d:?]{1,12})?, {1,4}[\d.?]{1,12} ?[\w/]{2,20}(?:,[^\]]{0,400})?\]")
#: Other bars end in no known way; these words start a line wherever they are found.
_GLUED_START = re.compile(
    r"(?<=[^\s\"'`:])(?=Exception in thread |Exception ignored |Fatal Python error: |terminate called "
    r"|\[rank\d{1,6}\]:)|(?<=[\d\])%s.])(?=(?:Killed|Segmentation fault(?: \(core dumped\))?)$)"
)
_RECORD = re.compile(rb"[^\r\n]+|\n")


@dataclass
class Line:
    __slots__ = ("is_bar", "level", "number", "offset", "rank", "text", "writer")

    number: int
    offset: int
    text: str
    writer: str
    rank: int | None
    level: str
    is_bar: bool


def read_lines(excerpt: Excerpt) -> list[Line]:
    """Every line but the empty ones. What a carriage return overwrote is a line too, of the same number."""
    lines: list[Line] = []
    number = excerpt.first_line
    for record in _RECORD.finditer(excerpt.data):
        if record[0] == b"\n":
            number += 1
            continue
        text = _shortened(without_colours(record[0].decode(errors="replace"))).rstrip()
        for piece, is_bar in _unglued(text):
            lines.append(Line(number, excerpt.offset + record.start(), *strip_known(piece), is_bar))
    prefix = learn_prefix(line.text for line in lines)
    if prefix:
        for line in lines:
            if match := prefix.match(line.text):
                inner = strip_known(line.text[match.end() :])
                line.text, line.writer = inner.text, line.writer + inner.writer
                line.rank = line.rank if inner.rank is None else inner.rank
    return [line for line in lines if line.text]


def _shortened(text: str) -> str:
    """Keeps both ends, since a crash may be glued to the end of a very long line."""
    if len(text) <= MAX_LINE_CHARACTERS:
        return text
    return f"{text[: MAX_LINE_CHARACTERS * 3 // 4]} ... {text[-MAX_LINE_CHARACTERS // 4 :]}"


def _unglued(text: str) -> Iterator[tuple[str, bool]]:
    bar_end = max((match.end() for match in _BAR_END.finditer(text)), default=0)
    if bar_end:
        yield text[:bar_end], True
    for piece in _GLUED_START.split(text[bar_end:], maxsplit=4):
        if piece:
            yield piece, False
