"""Judge, by what a job did next, whether an error ended it."""

from __future__ import annotations

import re
from bisect import bisect_right

from orchestrator.diagnosis.activity import is_a_good_last_line, is_ordinary, shows_progress, shows_success
from orchestrator.diagnosis.errors import Incident, Origin
from orchestrator.diagnosis.finding import Frame
from orchestrator.diagnosis.frames import is_library
from orchestrator.diagnosis.lines import Line

_HANDLING = re.compile(
    r"\b(?:skip|retry|ignoring|continuing|recover|will restart|fall(?:ing|s)? ?back|optional|non-?fatal"
    r"|trying again|reducing|halving|will use|WON'T CONVERT|Trial \d+ failed)",
    re.IGNORECASE,
)
_HOUSEKEEPING = re.compile(
    r"/(?:wandb|tqdm|mlflow|sentry_sdk|multiprocessing)/|/pin_memory\.py|python[\d.]+/\w+\.py"
)
_DEFEAT = re.compile(r"no progress|\baborting|giving up|(?:failed|dead|died).{0,80}exiting", re.IGNORECASE)
_REPORT_OF_A_CHILD = re.compile(r"exit|return ?code|(?:by|with) signal", re.IGNORECASE)
_ENDED_MONITOR = re.compile(r"^Terminated$|Killed +(?:nvidia-smi|tensorboard|watch|tail|sleep)")
#: A job that gives up after logging an error still prints a few lines as it ends.
_MAX_CLOSING_LINES = 40
_MAX_ORDINARY_CLOSING_LINES = 2
_FEW_LINES = 8


class Aftermath:
    def __init__(self, lines: list[Line], incidents: list[Incident], exit_code: int | None) -> None:
        self._lines = lines
        self._exit_code = exit_code
        deaths = (incident for incident in incidents if incident.origin in (Origin.PROCESS, Origin.THREAD))
        self._last_death = max((incident.start for incident in deaths), default=-1)
        quoted = bytearray(len(lines))
        for incident in incidents:
            quoted[incident.start : incident.end + 1] = b"\1" * (incident.end + 1 - incident.start)
        self._plain = [index for index, line in enumerate(lines) if not quoted[index] and line.text[0] != " "]
        self._progress = self._progress_indexes(quoted)
        self._last_success = next((i for i in reversed(self._plain[-200:]) if shows_success(lines[i])), -1)
        if self._plain and is_a_good_last_line(lines[self._plain[-1]]):
            self._last_success = self._plain[-1]

    def _progress_indexes(self, quoted: bytearray) -> list[int]:
        indexes = []
        last_count = None
        for index, line in enumerate(self._lines):
            if line.is_bar:
                # A dying job draws its bar once more, where it stood.
                count = line.text.rpartition("|")[2].partition("[")[0]
                has_moved = count != last_count if last_count else "100%" in line.text
                if has_moved and not count.strip().startswith("0/"):
                    indexes.append(index)
                last_count = count
            elif not quoted[index] and shows_progress(line):
                indexes.append(index)
        return indexes

    def worked_between(self, start: int, end: int) -> bool:
        return bisect_right(self._progress, end) > bisect_right(self._progress, start)

    def went_on(self, index: int) -> bool:
        return self._last_success > index or self.worked_between(index, len(self._lines))

    def _is_played_down(self, incident: Incident) -> bool:
        """Whether it was logged as a warning or less, or under one."""
        heading = self._lines[max(0, incident.start - 1) : incident.start + 1]
        return incident.errors[-1].line.level in ("W", "I", "D") or any(
            line.level == "W" for line in heading if incident.origin is Origin.LOGGED
        )

    def _announces_handling(self, incident: Incident) -> bool:
        return _tells_of_handling(self._lines[max(0, incident.start - 2) : incident.start])

    def _says_it_goes_on_after(self, incident: Incident) -> bool:
        return _tells_of_handling(self._lines[incident.end + 1 : incident.end + 3])

    def was_survived(self, incident: Incident) -> bool:
        frames = [frame for error in incident.errors for frame in error.frames]
        if incident.origin is Origin.THREAD:
            return self._survived_thread(incident, frames)
        if incident.origin is Origin.PROCESS:
            return self._survived_death(incident, frames)
        return incident.origin is Origin.IGNORED or self._survived_logged_error(incident, frames)

    def _survived_thread(self, incident: Incident, frames: list[Frame]) -> bool:
        """A tracker's or a progress bar's own thread can die without harm to the job."""
        is_housekeeping = bool(frames) and all(_HOUSEKEEPING.search(frame.file) for frame in frames)
        return is_housekeeping and (
            self._exit_code == 0 or self._last_success >= 0 or self.went_on(incident.end)
        )

    def _survived_death(self, incident: Incident, frames: list[Frame]) -> bool:
        """It looks fatal, but a `try` at top level, a child process or a restart look the same."""
        # Output alone proves nothing: other ranks go on, and a dying process flushes its buffer.
        worked = self.worked_between(incident.end, len(self._lines))
        ended_well = self._exit_code == 0 or (self._exit_code is None and self._last_success > incident.end)
        if worked and (ended_well or self._is_played_down(incident)):
            return True
        if not frames:
            return self._was_a_bystander(incident, worked)
        if incident.errors[-1].line.rank is not None:
            return False
        lived_on = worked or ended_well or self._last_death > incident.end
        return (lived_on and self._says_it_goes_on_after(incident)) or (
            ended_well and self._announces_handling(incident)
        )

    def _was_a_bystander(self, incident: Incident, worked: bool) -> bool:
        """Jobs run helpers, report how those ended, and end their monitors when they are done."""
        text = incident.errors[0].line.text
        if worked:
            return incident.kind == "unknown" or bool(incident.kind and _REPORT_OF_A_CHILD.search(text))
        return 0 <= self._last_success < incident.start and bool(_ENDED_MONITOR.search(text))

    def _ends_in_defeat(self) -> bool:
        return self._exit_code != 0 and bool(_DEFEAT.search(self._lines[self._plain[-1]].text))

    def _survived_logged_error(self, incident: Incident, frames: list[Frame]) -> bool:
        first_after = bisect_right(self._plain, incident.end)
        lines_after = len(self._plain) - first_after
        if frames and 0 < lines_after <= _FEW_LINES and self._ends_in_defeat():
            return False
        if self._exit_code == 0 or self.went_on(incident.end):
            return True
        if not frames and lines_after > _FEW_LINES:
            return True
        # Where the job is known to have died, this is the best account of it that there is.
        if not self._exit_code and self._last_death < incident.end:
            following = self._plain[first_after : first_after + _MAX_CLOSING_LINES]
            ordinary = sum(is_ordinary(self._lines[index]) for index in following)
            if ordinary > _MAX_ORDINARY_CLOSING_LINES:
                return True
        if 0 <= self._last_success < incident.start and frames and all(map(is_library, frames)):
            return True
        if incident.errors[-1].line.level == "W":
            return True
        says_so = (
            self._is_played_down(incident)
            or self._announces_handling(incident)
            or self._says_it_goes_on_after(incident)
        )
        return says_so and lines_after > 0 and not self._exit_code


def _tells_of_handling(lines: list[Line]) -> bool:
    return any(_HANDLING.search(line.text) for line in lines if line.text[0] != " ")
