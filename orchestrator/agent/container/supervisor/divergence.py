"""Tells a loss that has gone to NaN from the many harmless NaNs and infinities that jobs report."""

from __future__ import annotations

import re

from orchestrator.agent.container import metrics
from orchestrator.agent.container.lines import read_at
from orchestrator.diagnosis.live import find_bad_loss
from orchestrator.protocol.files import size_of

_IN_A_ROW = 3  # one overflow under loss scaling is normal
_CHUNK_BYTES = 1 << 20
_MAIN_LOSS = re.compile(r"((train(ing)?|total)[_/])?loss")
# Limits, bests that start at infinity, and evaluations that have not happened yet.
_HARMLESS = re.compile(r"best|min|max|lowest|prev|clip|scale|thresh|weight|val|test")
# Progress bars show a placeholder until their first step.
_FRESH_BAR = re.compile(rb"\b0/\d+ \[[^\r\n]*")


class Divergence:
    """Follows one file: the log, or the metrics."""

    def __init__(self, path: str, parse: metrics.Parser, offset: int) -> None:
        self._path = path
        self._parse = parse
        self._offset = offset
        self._streak = 0
        self._name = ""

    def _note(self, row: metrics.Row) -> None:
        names = [name for name in row if "loss" in name.lower() and not _HARMLESS.search(name.lower())]
        names = [name for name in names if _MAIN_LOSS.fullmatch(name.lower())] or names
        bad = [name for name in names if str(row[name]).lower().lstrip("-") in ("nan", "inf", "infinity")]
        if names:
            self._streak, self._name = (self._streak + 1, bad[0]) if bad else (0, "")

    def _read(self, lines: list[bytes]) -> None:
        """Parsing is slow, so only the lines that can start or end a streak are parsed."""
        for line in lines:
            if b"oss" in line and self._streak < _IN_A_ROW and (self._streak or find_bad_loss(line)):
                for row in self._parse(_FRESH_BAR.sub(b"", line)):
                    self._note(row)

    def check(self, *, final: bool = False) -> str | None:
        """What has gone wrong, if anything, in what was written since the last check."""
        end = size_of(self._path)
        while self._offset < end and self._streak < _IN_A_ROW:
            data = read_at(self._path, self._offset, _CHUNK_BYTES)
            whole = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            data = data[: whole or (len(data) if final or len(data) == _CHUNK_BYTES else 0)]
            if not data:
                break
            self._offset += len(data)
            if self._streak or find_bad_loss(data):
                self._read(data.splitlines())
        if self._streak >= _IN_A_ROW:
            return f"{self._name[:64]} was not finite in {_IN_A_ROW} reports in a row."
        if final and _MAIN_LOSS.fullmatch(self._name.lower()):
            return f"The last {self._name[:64]} was not finite."
        return None
