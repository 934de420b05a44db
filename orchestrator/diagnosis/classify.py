"""Match errors against the catalogue."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from orchestrator.diagnosis.catalogue import BY_ID, KINDS, UNKNOWN, USER_ERROR, Kind
from orchestrator.diagnosis.errors import Error, Incident
from orchestrator.diagnosis.frames import python_frame
from orchestrator.diagnosis.lines import Line

#: Kinds that say where a failure surfaced rather than why, and so yield to any better evidence.
VAGUE_KINDS = ("unknown", "user-error", "nccl-failure")

#: Their messages are the user's data: KeyError('out of memory') says nothing about memory.
_QUOTES_DATA = ("KeyError", "NameError", "UnboundLocalError", "SyntaxError", "IndentationError")
_PLAIN_BUGS = (*_QUOTES_DATA, "TypeError", "AttributeError", "IndexError", "FileNotFoundError")
#: Raised to steer a loop, and caught as a matter of course.
_CONTROL_FLOW = ("Empty", "StopIteration", "CancelledError", "GeneratorExit")
_INNERMOST_FRAMES = 3
_MAX_TEXT = 6000
_CLUE_WITHIN_LINES = 5000
_TORN_WITHIN_LINES = 12


@dataclass(frozen=True)
class Cause:
    """An incident, explained."""

    incident: Incident
    kind: Kind
    #: The error to report.
    error: Error
    #: Other lines that were needed to tell the kind.
    support: tuple[Line, ...] = ()


@cache
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(patterns) or "(?!)", re.IGNORECASE)


def kind_of_message(text: str) -> Kind | None:
    return next((kind for kind in KINDS if _any_of(kind.messages).search(text[:_MAX_TEXT])), None)


def _kind_of_frames(error: Error) -> Kind | None:
    places = [f"{frame.file}:{frame.function}: {frame.source or ''}" for frame in error.frames]
    text = " @ ".join([error.name or "", *reversed(places[-_INNERMOST_FRAMES:]), error.message[:200]])
    return next((kind for kind in KINDS if _any_of(kind.frames).search(text)), None)


def _kind_of(error: Error) -> Kind:
    by_message = None
    if error.name not in _QUOTES_DATA:
        # The first line decides if it can, since the others may belong to someone else.
        by_message = kind_of_message(error.headline)
        if not by_message or by_message.id in VAGUE_KINDS:
            by_message = kind_of_message(error.text) or by_message
    if by_message and by_message.id not in (*VAGUE_KINDS, "disk-full"):
        return by_message
    is_native = not error.frames and ("what():" in error.line.text or "terminate called" in error.line.text)
    return _kind_of_frames(error) or by_message or (UNKNOWN if is_native or not error.name else USER_ERROR)


def classify(incident: Incident) -> Cause:
    """The root is the first link of the chain that is no wrapper."""
    if incident.kind:
        return Cause(incident, BY_ID[incident.kind], incident.errors[0])
    links = [error for error in incident.errors if not error.is_wrapper] or incident.errors
    links = [e for e in links[:-1] if not (e.was_being_handled and e.name in _CONTROL_FLOW)] + links[-1:]
    root, kind = links[0], _kind_of(links[0])
    for link in links[1:]:
        if kind.id in VAGUE_KINDS and (better := _kind_of(link)).id not in ("unknown", "user-error", kind.id):
            if root.was_being_handled and kind is USER_ERROR and better.id != "nccl-failure":
                return Cause(incident, better, link)
            if not root.was_being_handled or better.id != "nccl-failure":
                return Cause(incident, better, root, (link.line,))
    return Cause(incident, kind, root)


def with_clues(cause: Cause, lines: list[Line]) -> Cause:
    """Looks around the error for a line that explains it better, or that bears it out."""
    text = " ".join(error.text[:_MAX_TEXT] for error in cause.incident.errors[:8])
    end = cause.incident.end
    if cause.incident.is_interleaved and cause.kind.id in VAGUE_KINDS:
        cause = _with_torn_message(cause, lines)
    nearby = lines[max(0, end - _CLUE_WITHIN_LINES) : end + _CLUE_WITHIN_LINES // 10]
    if cause.error.name in _PLAIN_BUGS:
        return cause
    for kind in KINDS:
        for clue in kind.clues:
            may_correct = cause.kind.id in (*VAGUE_KINDS, *clue.corrects)
            applies = may_correct and _any_of((clue.explains,)).search(text)
            if (applies or kind is cause.kind) and (line := _first_match(clue.line, nearby)):
                return Cause(cause.incident, kind, cause.error, (*cause.support, line))
    return cause


def _with_torn_message(cause: Cause, lines: list[Line]) -> Cause:
    """In a tangle of tracebacks, a message may land lines away from the name of its exception."""
    end = cause.incident.end
    for line in lines[end : end + _TORN_WITHIN_LINES]:
        kind = None if python_frame(line.text) else kind_of_message(line.text)
        if kind and kind.id not in VAGUE_KINDS:
            return Cause(
                cause.incident,
                kind,
                replace(cause.error, line=line, message_lines=[line.text.lstrip(" :^~")]),
            )
    return cause


def _first_match(pattern: str, lines: Iterable[Line]) -> Line | None:
    search = _any_of((pattern,)).search
    return next((line for line in lines if search(line.text)), None)
