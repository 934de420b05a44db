"""Find failures that left no traceback: a signal, a launcher's report, or the job's last words."""

from __future__ import annotations

import re

from orchestrator.diagnosis.activity import shows_progress, shows_success
from orchestrator.diagnosis.catalogue import HOST_OOM, KINDS, UNKNOWN
from orchestrator.diagnosis.classify import VAGUE_KINDS, kind_of_message
from orchestrator.diagnosis.dumps import crashed_stack
from orchestrator.diagnosis.errors import Error, Incident, Origin
from orchestrator.diagnosis.lines import Line

_DEATHS = [(kind, re.compile("|".join(kind.deaths))) for kind in KINDS if kind.deaths]
#: A word of every pattern in `Kind.deaths`, to spare ordinary lines the full search.
_MAY_TELL_OF_DEATH = re.compile(
    r"kill|fault|bus error|fatal|exit|return ?code|sig|status=|memory|abort|illegal|floating|terminat|cancel"
    r"|nvml|assertion|limit|error|module|load|watchdog|inconsistency|heartbeat|nccl"
)
_LAUNCHER_KILLS = re.compile(r"forcefully exiting via|CANCELLED AT")
_GIVES_UP = re.compile(
    r"\b(?:abort(?:ing|ed)?|exit(?:ing)?|stop(?:ping|ped)|terminat(?:ing|ed)|giving up|fatal|halting)\b"
    r"|^(?:\[?error\]?\b|\w{1,20}: .{0,200}(?:error|No space left|quota exceeded))|has failed because",
    re.IGNORECASE,
)
_CARRIES_ON = re.compile(r"skip|retry|fall(?:ing|s)? ?back|continu|ignor|recover|instead", re.IGNORECASE)
_LAST_WORDS_WITHIN = 12


def find_deaths(lines: list[Line], tracebacks: list[Incident]) -> list[Incident]:
    # A source line or a message may quote any of these words. Only a launcher's message means them.
    quoted = {
        index
        for incident in tracebacks
        if not incident.errors[-1].is_wrapper
        for index in range(incident.start, incident.end + 1)
        if lines[index].text[0] == " " or lines[index].number >= incident.errors[-1].line.number
    }
    deaths = []
    launcher_kills = False
    for index, line in enumerate(lines):
        if line.is_bar or index in quoted or not _MAY_TELL_OF_DEATH.search(line.text.lower()):
            continue
        launcher_kills = launcher_kills or bool(_LAUNCHER_KILLS.search(line.text))
        text = line.text.strip()
        kind = next((kind for kind, pattern in _DEATHS if pattern.search(text)), None)
        if not kind or (kind is HOST_OOM and launcher_kills and "oom" not in text.lower()):
            continue
        if kind.id in VAGUE_KINDS and (deeper := kind_of_message(text)) and deeper.id not in VAGUE_KINDS:
            kind = deeper
        frames = crashed_stack(lines, index) if text.startswith("Fatal Python error") else []
        deaths.append(
            Incident(Origin.PROCESS, index, index, [Error(None, line, [text], frames)], kind=kind.id)
        )
    return deaths


def find_last_words(lines: list[Line], known_to_have_failed: bool) -> Incident | None:
    """A job that checks something itself prints why it stops, and exits with no exception."""
    fallback = None
    gave_up = known_to_have_failed
    for index in reversed(range(len(lines))[-_LAST_WORDS_WITHIN:]):
        line = lines[index]
        if line.is_bar:
            continue
        says_so = line.level in ("E", "C", "F") or bool(_GIVES_UP.search(line.text))
        is_harmless = _CARRIES_ON.search(line.text) or (line.level in ("I", "D") and not says_so)
        kind = None if is_harmless else kind_of_message(line.text)
        gave_up = gave_up or says_so
        incident = Incident(Origin.PROCESS, index, index, [Error(None, line, [line.text])])
        if kind and kind is not UNKNOWN and gave_up and "Warning: " not in line.text:
            incident.kind = kind.id
            return incident
        if is_harmless or shows_success(line) or shows_progress(line):
            break
        if re.search(r"^[\w.-]+: error: |can't open file|: command not found$", line.text):
            incident.kind = "user-error"
            return incident
        if says_so and (known_to_have_failed or line.level in ("C", "F")):
            incident.kind = UNKNOWN.id
            fallback = incident
    return fallback
