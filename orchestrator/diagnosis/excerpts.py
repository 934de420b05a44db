"""Cut a log of any size down to the few parts worth parsing, in one pass and bounded memory.

Parsing lines in Python reads a few MB/s, while looking for a fixed string reads GB/s. So the start and
the end of a log are always kept, and from the middle only the blocks around a marker of trouble.
"""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

BLOCK_BYTES = 64 * 1024
HEAD_BLOCKS = 2
TAIL_BLOCKS = 8

_TRACEBACK = b"most recent call"
#: Each costs a pass over the log. Long ones are cheap, since the search skips by their length.
_MARKERS = (
    b"Exception in thread",
    b"Assertion `",
    b"terminate called ",
    b"Segmentation fault",
    b"failed (exitcode",
    b"Watchdog caught",
    b"Killed",
)
_SEAM_BYTES = max(len(marker) for marker in (_TRACEBACK, *_MARKERS)) - 1
_BLOCKS_PER_MARKER = 2
_BLOCKS_OF_NEW_ERRORS = 10
#: What tells one traceback from another: the end of the exception's name and the start of its message.
_ERROR_TEXT = re.compile(rb"Error[:\x1b\r\n][^\n]{0,48}")
#: Only an uncaught exception passes through the top level of a script.
_TOP_LEVEL = b"<module>"
_BLOCKS_OF_UNCAUGHT_ERRORS = 4
_VARYING = b"0123456789abcdef"


@dataclass(frozen=True)
class Excerpt:
    offset: int
    first_line: int
    data: bytes


class _Lookout:
    """Picks blocks. Each reason has its own allowance, so a flood of one thing hides no other."""

    def __init__(self) -> None:
        self._picked: Counter[bytes] = Counter()
        self._known_errors: set[bytes] = set()
        self._seam = b""
        self._traceback_was_open = False

    def wants(self, block: bytes) -> bool:
        text = self._seam + block
        self._seam = text[-_SEAM_BYTES:]
        wanted = [self._take(marker, _BLOCKS_PER_MARKER, text) for marker in _MARKERS]
        has_traceback = _contains(text, _TRACEBACK)
        if has_traceback or self._traceback_was_open:
            wanted.append(self._has_new_error(block))
            wanted.append(self._take(_TOP_LEVEL, _BLOCKS_OF_UNCAUGHT_ERRORS, text))
            wanted.append(self._take(_TRACEBACK, _BLOCKS_PER_MARKER, text))
        self._traceback_was_open = has_traceback
        return any(wanted)

    def _take(self, marker: bytes, allowance: int, text: bytes) -> bool:
        if self._picked[marker] >= allowance or not _contains(text, marker):
            return False
        self._picked[marker] += 1
        return True

    def _has_new_error(self, block: bytes) -> bool:
        if self._picked[b"new error"] >= _BLOCKS_OF_NEW_ERRORS:
            return False
        # Messages are cut to a fixed length again, since numbers of other widths shift the first cut.
        errors = {text.translate(None, _VARYING)[:20] for text in set(_ERROR_TEXT.findall(block))}
        if errors <= self._known_errors:
            return False
        self._known_errors |= errors
        self._picked[b"new error"] += 1
        return True


def _contains(text: bytes, marker: bytes) -> bool:
    # One byte is ruled out many times faster than a string. And CPython searches backwards with a
    # simpler loop, which is about three times as fast on logs.
    return marker[0] in text and marker[-1] in text and text.rfind(marker) >= 0


def _blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Full blocks, also from a pipe that gives a little at a time."""
    block = b""
    while piece := stream.read(BLOCK_BYTES - len(block)):
        block += piece
        if len(block) >= BLOCK_BYTES:
            yield block
            block = b""
    if block:
        yield block


def read_excerpts(stream: BinaryIO) -> list[Excerpt]:
    """The parts to parse, in order. A log of under 640 KiB is one excerpt."""
    lookout = _Lookout()
    kept: dict[int, Excerpt] = {}
    recent: deque[Excerpt] = deque(maxlen=TAIL_BLOCKS)
    offset, line, blocks_to_keep = 0, 1, HEAD_BLOCKS
    for data in _blocks(stream):
        block = Excerpt(offset, line, data)
        if lookout.wants(data):
            blocks_to_keep = 2
            if recent:
                kept[recent[-1].offset] = recent[-1]
        if blocks_to_keep:
            kept[offset] = block
            blocks_to_keep -= 1
        recent.append(block)
        offset += len(data)
        line += data.count(b"\n")
    kept.update((block.offset, block) for block in recent)
    return _joined([kept[start] for start in sorted(kept)])


def _joined(blocks: list[Excerpt]) -> list[Excerpt]:
    excerpts: list[Excerpt] = []
    for block in blocks:
        if excerpts and excerpts[-1].offset + len(excerpts[-1].data) == block.offset:
            last = excerpts.pop()
            block = Excerpt(last.offset, last.first_line, last.data + block.data)
        excerpts.append(block)
    return excerpts
