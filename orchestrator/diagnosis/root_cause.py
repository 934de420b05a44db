"""Choose, among everything that went wrong, what went wrong first."""

from __future__ import annotations

import re

from orchestrator.diagnosis.aftermath import Aftermath
from orchestrator.diagnosis.catalogue import UNKNOWN
from orchestrator.diagnosis.classify import VAGUE_KINDS, Cause
from orchestrator.diagnosis.errors import Origin

#: What the survivors say when some other thread or process has died.
_BEREAVED = re.compile(
    r"^(?:BrokenPipeError|Connection(?:Reset|Refused)Error|EOFError|BrokenProcessPool|BrokenBarrierError|Empty"
    r"|KeyboardInterrupt|SignalException|SystemExit|CancelledError|\w*(?:Dead|Died|Actor)Error)\b"
    r"|(?:worker|thread|process|engine|rank|child|replica|actor|server)\w*\b.{0,60}"
    r"\b(?:died|dead|exited|failed|crashed|terminated|killed by signal: (?:Terminated|Aborted))",
    re.IGNORECASE,
)


def _depth(cause: Cause) -> int:
    """Lower is nearer the root."""
    is_vague = cause.kind.id in VAGUE_KINDS
    if is_vague and (cause.error.is_wrapper or (cause.kind is UNKNOWN and not cause.error.name)):
        return 4
    if cause.kind.id == "nccl-failure":
        return 2
    if is_vague and _BEREAVED.search(cause.error.text[:400]):
        return 3
    return 1 if cause.incident.origin is Origin.LOGGED else 0


def choose_root(causes: list[Cause], aftermath: Aftermath) -> Cause:
    """`causes` are in the order of the log, and the job survived none of them."""
    depth = min(_depth(cause) for cause in causes)
    candidates = [cause for cause in causes if _depth(cause) == depth]
    root = candidates[0]
    for later in candidates[1:]:
        # A process that died, and was started again, is history.
        restarted = aftermath.worked_between(root.incident.end, later.incident.start)
        if restarted and root.incident.origin is not Origin.THREAD and root.kind is not later.kind:
            root = later if root.error.line.writer == later.error.line.writer and later.error.name else root
    return _best_telling(root, causes)


def _best_telling(root: Cause, causes: list[Cause]) -> Cause:
    """The same failure is often told twice: by a line and an exception, or by two tangled threads."""
    alike = [cause for cause in causes if cause.kind is root.kind and cause.error.name]
    if not root.error.name and root.kind.signal is None:
        named = [cause for cause in alike if not cause.error.is_wrapper]
        vague = [cause for cause in causes if cause.kind is UNKNOWN and cause.error.frames]
        if named or root.kind.id == "device-assert":
            return next(iter(named + [cause for cause in vague if not cause.error.is_wrapper]), root)
    if root.incident.is_interleaved:
        tangled = [
            cause
            for cause in causes
            if cause.incident.start == root.incident.start and cause.error.name == root.error.name
        ]
        # The last to finish has the line to itself.
        return max(
            reversed(tangled), key=lambda cause: (cause.kind.id not in VAGUE_KINDS, bool(cause.error.message))
        )
    return root


def is_aftereffect(cause: Cause) -> bool:
    """Whether it only shows that something else had gone wrong."""
    return _depth(cause) >= 2
