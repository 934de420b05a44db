"""Choose, among everything that went wrong, what went wrong first."""

from __future__ import annotations

import re
from enum import IntEnum

from orchestrator.diagnosis.aftermath import Aftermath
from orchestrator.diagnosis.catalogue import UNKNOWN
from orchestrator.diagnosis.classify import VAGUE_KINDS, Cause
from orchestrator.diagnosis.errors import Origin

#: What the survivors say when some other thread or process has died.
_BEREAVED = re.compile(
    r"^(?:BrokenPipeError|Connection(?:Reset|Refused)Error|EOFError|BrokenProcessPool|BrokenBarrierError"
    r"|Empty|KeyboardInterrupt|SignalException|SystemExit|CancelledError|\w*(?:Dead|Died|Actor)Error)\b"
    r"|(?:worker|thread|process|engine|rank|child|replica|actor|server)\w*\b.{0,60}"
    r"\b(?:died|dead|exited|failed|crashed|terminated|killed by signal: (?:Terminated|Aborted))",
    re.IGNORECASE,
)


class _Depth(IntEnum):
    """How far from the root an error is likely to be."""

    FATAL_ERROR = 0
    LOGGED_ERROR = 1
    #: A line of a library's, such as a kernel's failed assertion. An exception usually follows it.
    LINE_ONLY = 2
    FAILED_COLLECTIVE = 3
    LOST_PEER = 4
    LAUNCHER_REPORT = 5


def _depth(cause: Cause) -> _Depth:
    is_vague = cause.kind.id in VAGUE_KINDS
    if is_vague and (cause.error.is_wrapper or (cause.kind is UNKNOWN and not cause.error.name)):
        return _Depth.LAUNCHER_REPORT
    if cause.kind.id == "nccl-failure":
        return _Depth.FAILED_COLLECTIVE
    if is_vague and _BEREAVED.search(cause.error.text[:400]):
        return _Depth.LOST_PEER
    if not cause.error.name and not cause.kind.signal:
        return _Depth.LINE_ONLY
    return _Depth.LOGGED_ERROR if cause.incident.origin is Origin.LOGGED else _Depth.FATAL_ERROR


def is_aftereffect(cause: Cause) -> bool:
    """Whether it only shows that something else had gone wrong."""
    return _depth(cause) >= _Depth.FAILED_COLLECTIVE


def choose_root(causes: list[Cause], aftermath: Aftermath) -> Cause:
    """`causes` are in the order of the log, and the job survived none of them."""
    depth = min(_depth(cause) for cause in causes)
    candidates = [cause for cause in causes if _depth(cause) == depth]
    root = candidates[0]
    for later in candidates[1:]:
        if _was_restarted(root, later, aftermath):
            root = later
    return _best_telling(root, causes)


def _was_restarted(first: Cause, later: Cause, aftermath: Aftermath) -> bool:
    """A process that died and was started again is history. A crash on its way out is no second life."""
    return (
        first.incident.origin is not Origin.THREAD
        and later.kind.id not in (first.kind.id, "segfault")
        and first.error.line.writer == later.error.line.writer
        and aftermath.worked_between(first.incident.end, later.incident.start)
    )


def _best_telling(root: Cause, causes: list[Cause]) -> Cause:
    """The same failure is often told twice: by a line and an exception, or by two tangled threads."""
    if not root.error.name:
        named = (c for c in causes if c.kind is root.kind and c.error.name and not c.error.is_wrapper)
        return next(named, root)
    if root.incident.is_interleaved:
        tangled = [cause for cause in causes if cause.incident.start == root.incident.start]
        # The last to finish has the line to itself.
        alike = [cause for cause in reversed(tangled) if cause.error.name == root.error.name]
        return max(alike, key=lambda cause: (cause.kind.id not in VAGUE_KINDS, bool(cause.error.message)))
    return root
