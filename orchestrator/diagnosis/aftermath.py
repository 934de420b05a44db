"""Judge, by what a job did next, whether an error ended it."""

from __future__ import annotations

import re
from bisect import bisect_right

from orchestrator.diagnosis.activity import shows_progress, shows_success
from orchestrator.diagnosis.errors import Incident, Origin
from orchestrator.diagnosis.frames import is_library
from orchestrator.diagnosis.lines import Line

_HANDLING = re.compile(
    r"\b(?:skip|retry|retries|ignor|continu|recover|restart|resum|falling back|falls? ?back|optional|disabl"
    r"|non-?fatal|trying again|reducing|halving|will use|WON'T CONVERT|Trial \d+ failed)",
    re.IGNORECASE,
)
#: A job that gives up after logging an error still prints a few lines as it ends.
_MAX_CLOSING_LINES = 40
_MAX_CLOSING_LINES_OF_BARE_ERROR = 8


class Aftermath:
    def __init__(self, lines: list[Line], incidents: list[Incident], exit_code: int | None) -> None:
        self._lines = lines
        self._exit_code = exit_code
        quoted = bytearray(len(lines))
        for incident in incidents:
            quoted[incident.start : incident.end + 1] = b"\1" * (incident.end + 1 - incident.start)
        self._plain = [index for index, line in enumerate(lines) if not quoted[index] and line.text[0] != " "]
        self._progress = self._progress_indexes(quoted)
        self._last_success = next((i for i in reversed(self._plain[-200:]) if shows_success(lines[i])), -1)

    def _progress_indexes(self, quoted: bytearray) -> list[int]:
        indexes = []
        last_count = None
        for index, line in enumerate(self._lines):
            if line.is_bar:
                # A dying job draws its bar once more, where it stood.
                count = line.text.rpartition("|")[2].partition("[")[0]
                if count != last_count and not count.strip().startswith("0/"):
                    indexes.append(index)
                last_count = count
            elif not quoted[index] and shows_progress(line):
                indexes.append(index)
        return indexes

    def worked_between(self, start: int, end: int) -> bool:
        return bisect_right(self._progress, end) > bisect_right(self._progress, start)

    def went_on(self, index: int) -> bool:
        return self._last_success > index or self.worked_between(index, len(self._lines))

    def _ended_well(self, incident: Incident) -> bool:
        return self._exit_code == 0 or (self._exit_code is None and self._last_success > incident.end)

    def _is_called_handled(self, incident: Incident) -> bool:
        around = self._lines[max(0, incident.start - 2) : incident.start + 1]
        if incident.errors[-1].line.level in ("W", "I", "D") or any(
            line.level == "W" for line in around[-2:]
        ):
            return True
        after = self._lines[incident.end : incident.end + 3]
        return any(_HANDLING.search(line.text) for line in around + after if line.text[0] != " ")

    def was_survived(self, incident: Incident) -> bool:
        if incident.origin is Origin.IGNORED:
            return True
        frames = [frame for error in incident.errors for frame in error.frames]
        if incident.origin is Origin.THREAD:
            # A tracker's or a progress bar's own thread can die without harm to the job.
            ends_well = self._exit_code == 0 or self._last_success >= 0 or self.went_on(incident.end)
            return ends_well and bool(frames) and all(_is_housekeeping(frame.file) for frame in frames)
        if incident.origin is Origin.PROCESS:
            # Output alone proves nothing: other ranks go on, and a dying process flushes its buffer.
            worked = self.worked_between(incident.end, len(self._lines))
            if self._ended_well(incident):
                return worked or (bool(frames) and self._is_called_handled(incident))
            return worked and bool(frames) and incident.errors[-1].line.level == "W"
        if self._exit_code == 0 or self.went_on(incident.end):
            return True
        lines_after = len(self._plain) - bisect_right(self._plain, incident.end)
        if lines_after > (_MAX_CLOSING_LINES if frames else _MAX_CLOSING_LINES_OF_BARE_ERROR):
            return not self._exit_code or not frames
        in_library_only = bool(frames) and all(is_library(frame) for frame in frames)
        if in_library_only and 0 <= self._last_success < incident.start:
            return True
        return self._is_called_handled(incident) and (
            lines_after > 0 or incident.errors[-1].line.level == "W"
        )


def _is_housekeeping(file: str) -> bool:
    return bool(
        re.search(
            r"/(?:wandb|tqdm|mlflow|sentry_sdk|multiprocessing)/|/pin_memory\.py|python[\d.]+/\w+\.py", file
        )
    )
