"""Find failures that left no traceback: a signal, a launcher's report, or the job's last words."""

from __future__ import annotations

import re

from orchestrator.diagnosis.activity import shows_progress, shows_success
from orchestrator.diagnosis.catalogue import HOST_OOM, KINDS, UNKNOWN, USER_ERROR, Kind
from orchestrator.diagnosis.classify import VAGUE_KINDS, kind_of_message
from orchestrator.diagnosis.dumps import crashed_stack
from orchestrator.diagnosis.errors import Error, Incident, Origin
from orchestrator.diagnosis.lines import Line
from orchestrator.diagnosis.live import find_bad_loss

_DEATHS = [(kind, re.compile("|".join(kind.deaths))) for kind in KINDS if kind.deaths]
#: A word of every pattern in `Kind.deaths`, to spare ordinary lines the full search.
_MAY_TELL_OF_DEATH = re.compile(
    r"kill|fault|bus error|fatal|exit|return ?code|sig|status=|memory|abort|illegal|floating|terminat|cancel"
    r"|nvml|assertion|limit|error|module|load|watchdog|inconsistency|heartbeat|nccl"
)
_GIVES_UP = re.compile(
    r"\b(?:abort(?:ing|ed)?|exiting|stopping|stopped|to stop|terminating|ending|giving up|fatal|halting)\b"
    r"|^.{0,20}\berror\b|^\w{1,20}: .{0,200}(?:No space left|quota exceeded)"
    r"|^NVIDIA-SMI has failed|^Failed to initialize NVML",
    re.IGNORECASE,
)
_CARRIES_ON = re.compile(
    r"skip|retry|fall(?:ing|s)? ?back|continuing|ignor|recover|instead|(?:using|on) (?:the )?cpu|\wWarning: ",
    re.IGNORECASE,
)
_BAD_COMMAND = re.compile(
    r"^[\w.-]+: error: (?:arg|unrec|the following)|can't open file|: command not found$"
)
_SETTING = re.compile(r"\s*[\w.-]+ ?[:=] ?\S*$")
_MAX_CRASH_STACKS = 8
_LAST_WORDS_WITHIN = 12


def find_deaths(lines: list[Line], tracebacks: list[Incident]) -> list[Incident]:
    # A source line or a message may quote any of these words. Only a launcher's message means them.
    quoted = {
        index
        for incident in tracebacks
        if not incident.errors[-1].is_wrapper and not incident.is_launcher_summary
        for index in range(incident.start, incident.end + 1)
        if lines[index].text[0] == " " or lines[index].number >= incident.errors[-1].line.number
    }
    deaths = []
    cancelled = False
    stacks_read = 0
    for index, line in enumerate(lines):
        if line.is_bar or index in quoted or not _MAY_TELL_OF_DEATH.search(line.text.lower()):
            continue
        # Slurm kills a job that it has cancelled, which says nothing about memory.
        cancelled = cancelled or "CANCELLED AT" in line.text
        text = line.text.strip()
        kind = next((kind for kind, pattern in _DEATHS if pattern.search(text)), None)
        if not kind or (kind is HOST_OOM and cancelled and "oom" not in text.lower()):
            continue
        if kind.id in VAGUE_KINDS and (deeper := kind_of_message(text)) and deeper.id not in VAGUE_KINDS:
            kind = deeper
        deaths.append(_death(index, line, kind))
        if text.startswith("Fatal Python error") and stacks_read < _MAX_CRASH_STACKS:
            deaths[-1].errors[0].frames = crashed_stack(lines, index)
            stacks_read += 1
    return deaths


def find_last_words(lines: list[Line], known_to_have_failed: bool) -> Incident | None:
    """A job that checks something itself prints why it stops, and exits with no exception."""
    ending = [
        (index, lines[index]) for index in range(len(lines))[-_LAST_WORDS_WITHIN:] if not lines[index].is_bar
    ]
    if not known_to_have_failed and any(shows_success(line) for _, line in ending):
        return None
    unexplained = None
    gave_up = known_to_have_failed
    for index, line in reversed(ending):
        says_so = line.level in ("E", "C", "F") or bool(_GIVES_UP.search(line.text))
        gave_up = gave_up or says_so
        if _BAD_COMMAND.search(line.text):
            return _death(index, line, USER_ERROR)
        if gave_up and (kind := _kind_of_last_words(line, says_so)):
            return _death(index, line, kind)
        if says_so and (known_to_have_failed or line.level in ("C", "F")):
            unexplained = _death(index, line, UNKNOWN)
        if _CARRIES_ON.search(line.text) or shows_success(line) or shows_progress(line):
            break
    return unexplained


def trainers_complaint(lines: list[Line]) -> Line | None:
    """The one line with which the bundled trainer ends, in place of a traceback."""
    ending = reversed(lines[-_LAST_WORDS_WITHIN:])
    return next((line for line in ending if line.text.startswith("trainer: ")), None)


def _kind_of_last_words(line: Line, says_it_gives_up: bool) -> Kind | None:
    if _CARRIES_ON.search(line.text) and not says_it_gives_up:
        return None
    kind = kind_of_message(line.text)
    if says_it_gives_up:
        return None if kind is UNKNOWN or _CARRIES_ON.search(line.text[-60:]) else kind
    # Any other line may only mention these words, unless it is the report of a loss.
    if kind and kind.id == "nan-loss":
        return kind if find_bad_loss(line.text.encode(errors="replace")) else None
    return None if kind is UNKNOWN or line.level in ("I", "D", "W") or _SETTING.match(line.text) else kind


def _death(index: int, line: Line, kind: Kind) -> Incident:
    return Incident(Origin.PROCESS, index, index, [Error(None, line, [line.text.strip()])], kind=kind.id)
