"""Watch a running job's output for trouble that does not end it."""

from __future__ import annotations

import re
from typing import NamedTuple

from orchestrator.diagnosis.text import one_line, without_colours

_MAX_DETAIL = 200
#: How much of an unfinished line is kept for the next chunk.
_MAX_CARRY = 4096

_THREAD_DIED = b"Exception in thread "
_COLOURS = rb"(?:\x1b\[[0-9;]{0,16}m){0,3}"
# Starts with a literal, which `re` finds quickly: "loss" and "Loss" both end so.
_BAD_LOSS = re.compile(
    rb"oss(?:(?:[_/](?!scale)[\w/]{1,24})?['\"]?" + _COLOURS + rb"(?: is| became)?[ \t:=|]{1,12}" + _COLOURS
    + rb"(?:tensor\(|['\"])?[-+]?(?:nan|NaN|NAN|inf|Inf|Infinity)(?![\w/-])| scale already at minimum)"
)  # fmt: skip
#: A best loss starts at infinity, and a loss scaler skips a step now and then.
_HARMLESS = re.compile(rb"(?:best|min|lowest|prev)[\w ]{0,12}[lL]$|stop_on_[lL]$", re.IGNORECASE)
_SKIPPED = re.compile(rb"skip|overflow", re.IGNORECASE)
_LINE_END = re.compile(rb"[\r\n]")


class Sign(NamedTuple):
    #: "thread-died" or "nan-loss".
    kind: str
    detail: str


class LiveScanner:
    """Reports each kind of sign once, when the line that shows it is complete."""

    def __init__(self) -> None:
        self._unfinished = b""
        self._searches = {"thread-died": _find_dead_thread, "nan-loss": find_bad_loss}

    def feed(self, chunk: bytes) -> list[Sign]:
        if not self._searches:
            return []
        text = self._unfinished + chunk
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        self._unfinished = text[end:][-_MAX_CARRY:]
        # A line too long to hold back is searched as far as it has come.
        text = text if len(text) - end > _MAX_CARRY else text[:end]
        signs = []
        for kind, search in list(self._searches.items()):
            if line := search(text):
                signs.append(
                    Sign(kind, one_line(without_colours(line.decode(errors="replace")), _MAX_DETAIL))
                )
                del self._searches[kind]
        return signs


def _rest_of_line(text: bytes, start: int) -> bytes:
    return _LINE_END.split(text[start : start + _MAX_DETAIL], maxsplit=1)[0]


def _find_dead_thread(text: bytes) -> bytes | None:
    start = text.find(_THREAD_DIED)
    return _rest_of_line(text, start).rstrip(b": ") if start >= 0 else None


def find_bad_loss(text: bytes) -> bytes | None:
    """The first line that reports a loss which is not finite."""
    for match in _BAD_LOSS.finditer(text):
        before = _LINE_END.split(text[max(0, match.start() - _MAX_DETAIL // 2) : match.start()])[-1]
        line = before + _rest_of_line(text, match.start())
        if before[-1:] in (b"l", b"L") and not _HARMLESS.search(before) and not _SKIPPED.search(line):
            return line
    return None
