"""Watch a running job's output for trouble that does not end it."""

from __future__ import annotations

import re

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


class LiveScanner:
    """Looks for a thread that died. The first is reported, once the line that shows it is complete."""

    def __init__(self) -> None:
        self._unfinished = b""
        self._reported = False

    def feed(self, chunk: bytes) -> str | None:
        if self._reported:
            return None
        text = self._unfinished + chunk
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        self._unfinished = text[end:][-_MAX_CARRY:]
        # A line too long to hold back is searched as far as it has come.
        start = text.find(_THREAD_DIED, 0, len(text) if len(text) - end > _MAX_CARRY else end)
        if start < 0:
            return None
        self._reported = True
        line = _rest_of_line(text, start).rstrip(b": ").decode(errors="replace")
        return one_line(without_colours(line), _MAX_DETAIL)


def _rest_of_line(text: bytes, start: int) -> bytes:
    return _LINE_END.split(text[start : start + _MAX_DETAIL], maxsplit=1)[0]


def find_bad_loss(text: bytes) -> bytes | None:
    """The first line that reports a loss which is not finite."""
    for match in _BAD_LOSS.finditer(text):
        before = _LINE_END.split(text[max(0, match.start() - _MAX_DETAIL // 2) : match.start()])[-1]
        line = before + _rest_of_line(text, match.start())
        if before[-1:] in (b"l", b"L") and not _HARMLESS.search(before) and not _SKIPPED.search(line):
            return line
    return None
