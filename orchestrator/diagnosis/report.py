"""Build a finding. Whatever came from the log is bounded and made printable here."""

from __future__ import annotations

from collections.abc import Iterable

from orchestrator.diagnosis.catalogue import NONE, Kind
from orchestrator.diagnosis.finding import Evidence, Finding, Frame
from orchestrator.diagnosis.fingerprint import fingerprint
from orchestrator.diagnosis.lines import Line
from orchestrator.diagnosis.text import one_line

MAX_MESSAGE = 2000
MAX_TEXT = 400
MAX_EVIDENCE = 8
MAX_FRAMES = 100
MAX_CONSEQUENCES = 5
_MAX_CONSEQUENCE_TEXT = 160


def finding_of(
    kind: Kind,
    *,
    exception: str | None = None,
    message: str = "",
    identity: str = "",
    evidence: Iterable[Line] = (),
    frames: Iterable[Frame] = (),
    repeats: str | None = None,
    rank: int | None = None,
    consequences: Iterable[str] = (),
) -> Finding:
    """`identity` is the part of the message that goes into the fingerprint."""
    stack = [_printable(frame) for frame in frames]
    name = None if kind is NONE else fingerprint(kind.id, exception, one_line(identity, MAX_TEXT), stack)
    del stack[MAX_FRAMES // 2 : -MAX_FRAMES // 2]
    quoted = dict.fromkeys(
        Evidence(line.number, line.offset, one_line(line.text, MAX_TEXT)) for line in evidence
    )
    later = dict.fromkeys(one_line(text, _MAX_CONSEQUENCE_TEXT) for text in consequences)
    return Finding(
        kind=kind.id,
        exception=exception and one_line(exception, MAX_TEXT),
        message=one_line(message, MAX_MESSAGE) or None,
        explanation=kind.explanation,
        advice=kind.advice,
        fingerprint=name,
        evidence=sorted(list(quoted)[:MAX_EVIDENCE], key=lambda item: item.offset),
        frames=stack,
        repeats=repeats,
        rank=rank,
        consequences=list(later)[:MAX_CONSEQUENCES],
    )


def _printable(frame: Frame) -> Frame:
    source = frame.source and one_line(frame.source, MAX_TEXT)
    return Frame(one_line(frame.file, MAX_TEXT), frame.line, one_line(frame.function, MAX_TEXT), source)
