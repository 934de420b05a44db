"""From a log to a finding."""

from __future__ import annotations

import re
from typing import BinaryIO

from orchestrator.diagnosis.aftermath import Aftermath
from orchestrator.diagnosis.catalogue import BAD_SETTING, HOST_OOM, KINDS, NONE, UNKNOWN, Kind
from orchestrator.diagnosis.classify import Cause, classify, with_clues
from orchestrator.diagnosis.deaths import find_deaths, find_last_words, trainers_complaint
from orchestrator.diagnosis.dumps import read_dumps
from orchestrator.diagnosis.errors import Incident, Origin
from orchestrator.diagnosis.excerpts import read_excerpts
from orchestrator.diagnosis.finding import Finding, Frame
from orchestrator.diagnosis.frames import is_library
from orchestrator.diagnosis.lines import Line, read_lines
from orchestrator.diagnosis.report import finding_of
from orchestrator.diagnosis.root_cause import choose_root, is_aftereffect
from orchestrator.diagnosis.stacks import find_deadlock
from orchestrator.diagnosis.tracebacks import find_tracebacks

_SIGNAL_BASE = 128
_BAD_USAGE = 2
_MAX_CAUSES = 200
_LAST_LINES = 3
_MAX_TELLINGS = 4
_RULE = re.compile(r"[=-]{4,}")
_RANK_IN_TEXT = re.compile(r"(?:\bRank |local_rank: |-- Process |^process )(\d{1,6})\b")


def diagnose(stream: BinaryIO, exit_code: int | None = None, *, oom_killed: bool = False) -> Finding:
    """Explain the log that `stream` gives, reading it once from where it stands.

    `exit_code` is the job's status (128+N for signal N), or None if that is not known.
    `oom_killed` says that the kernel killed a process of the job's cgroup for memory meanwhile.
    """
    lines: list[Line] = []
    tracebacks: list[Incident] = []
    for excerpt in read_excerpts(stream):
        start = len(lines)
        lines += read_lines(excerpt)
        tracebacks += find_tracebacks(lines, range(start, len(lines)))
    incidents = sorted(tracebacks + find_deaths(lines, tracebacks), key=lambda incident: incident.end)
    aftermath = Aftermath(lines, incidents, exit_code)
    fatal = [incident for incident in incidents if not aftermath.was_survived(incident)]
    del fatal[_MAX_CAUSES // 2 : -_MAX_CAUSES // 2]
    causes = [classify(incident) for incident in fatal]
    root = with_clues(choose_root(causes, aftermath), lines) if causes else None
    killed = _by_status(exit_code, oom_killed and (exit_code != 0 or bool(causes)), lines, causes)
    # A job that hangs ends by being killed, so its stacks come before a SIGKILL.
    is_bare_kill = bool(root and root.kind is HOST_OOM and not root.error.name)
    may_hang = exit_code != 0 and not oom_killed and (not root or is_aftereffect(root) or is_bare_kill)
    if may_hang and (deadlock := _last_deadlock(lines, aftermath, root)):
        return deadlock
    if root and not is_aftereffect(root) and not (killed and root.incident.origin is Origin.LOGGED):
        return _report(root, causes, lines)
    return killed or _by_last_words(root, causes, lines, exit_code)


def _by_status(
    exit_code: int | None, oom_killed: bool, lines: list[Line], causes: list[Cause]
) -> Finding | None:
    if oom_killed:
        return _bare_status(HOST_OOM, "The kernel killed a process for lack of memory", lines, causes)
    for kind in KINDS:
        if kind.signal and exit_code == _SIGNAL_BASE + kind.signal:
            return _bare_status(kind, f"Exit status {exit_code}: signal {kind.signal}", lines, causes)
    return None


def _last_deadlock(lines: list[Line], aftermath: Aftermath, root: Cause | None) -> Finding | None:
    # Stacks that the job printed and never got past show a hang, unless a crash made it print them.
    known_to_hang = not root or not (
        root.kind.id == "nccl-failure" or root.error.message.startswith("Fatal Python")
    )
    last_dumps = (dump for dump in read_dumps(lines) if not aftermath.went_on(dump.end))
    return next(filter(None, (find_deadlock(dump, known_to_hang) for dump in last_dumps)), None)


def _by_last_words(
    root: Cause | None, causes: list[Cause], lines: list[Line], exit_code: int | None
) -> Finding:
    """For a log that shows at most that the job failed."""
    failed = bool(root or exit_code)
    end = root.incident.start if root else len(lines)
    # torchrun exits 1, and reports the status of its rank.
    refused = f"(exitcode: {_BAD_USAGE})" in root.error.text if root else exit_code == _BAD_USAGE
    if refused and (line := trainers_complaint(lines[:end])):
        return finding_of(BAD_SETTING, message=line.text, identity=line.text, evidence=[line])
    words = find_last_words(lines[:end], failed) if failed or exit_code is None else None
    if words and (not root or words.kind not in (UNKNOWN.id, root.kind.id)):
        return _report(with_clues(classify(words), lines), causes, lines)
    if root:
        return _report(root, causes, lines)
    if not exit_code:
        return finding_of(NONE)
    # Its last words are all that tells one such failure from another.
    last = next((f", after: {line.text.strip()}" for line in reversed(lines) if line.text.strip()), "")
    return _bare_status(UNKNOWN, f"Exit status {exit_code}{last}", lines, causes)


def _bare_status(kind: Kind, message: str, lines: list[Line], causes: list[Cause]) -> Finding:
    return finding_of(
        kind,
        message=message,
        identity=message if kind is UNKNOWN else "",
        evidence=lines[-_LAST_LINES:],
        consequences=(cause.error.text for cause in causes),
    )


def _report(root: Cause, causes: list[Cause], lines: list[Line]) -> Finding:
    error = root.error
    same = [cause for cause in causes if _is_repeat(cause, root)]
    # A launcher's exception is not the job's, which printed none.
    is_own = bool(error.name) and not error.is_wrapper
    message = error.message
    if not error.name:
        tellings = [cause.error.message for cause in [root, *same] if not cause.error.name]
        message = "; ".join(list(dict.fromkeys(tellings))[:_MAX_TELLINGS])
    later = [
        _RULE.sub(" ", link.text)
        for cause in [root, *causes]
        if cause.incident.end >= root.incident.end and (cause is root or cause not in same)
        for link in cause.incident.errors
        if link.name and link.text != error.text
    ]
    return finding_of(
        root.kind,
        exception=error.name if is_own or root.kind is UNKNOWN else None,
        message=message,
        identity=_identity(root),
        evidence=[error.line, *root.support, *(cause.error.line for cause in same[:3])],
        frames=_stack(root),
        repeats=_repeats(same) if is_own else None,
        rank=_rank(root),
        consequences=later,
    )


def _is_repeat(cause: Cause, root: Cause) -> bool:
    if cause.incident is root.incident:
        return True
    if not root.error.name:
        return cause.kind is root.kind
    tangled = cause.incident.start == root.incident.start
    return cause.error.name == root.error.name and (tangled or _shape(cause) == _shape(root))


def _shape(cause: Cause) -> str:
    return re.sub(r"[\d.]+", "0", _identity(cause))[:60]


def _identity(cause: Cause) -> str:
    """The first line of the message, unless that only introduces the second."""
    if not cause.error.name:
        return "" if cause.kind.signal else cause.error.message
    first, *others = cause.error.message_lines or [""]
    return " ".join([first, *others[:1]]) if first.rstrip().endswith(":") else first


def _repeats(same: list[Cause]) -> str | None:
    same = [cause for cause in same if not cause.incident.is_launcher_summary]
    ranks = {cause.error.line.rank for cause in same} - {None}
    if len(ranks) > 1:
        return f"the same error in {len(ranks)} ranks"
    threads = sum(cause.incident.origin is Origin.THREAD for cause in same)
    if threads > 1:
        return f"the same error in {threads} threads"
    return f"the same error {len(same)} times" if len(same) > 1 else None


def _rank(root: Cause) -> int | None:
    if root.error.line.rank is not None:
        return root.error.line.rank
    matches = (_RANK_IN_TEXT.search(error.message) for error in root.incident.errors)
    return next((int(match[1]) for match in matches if match), None)


def _stack(root: Cause) -> list[Frame]:
    """The root's frames. If none is the job's own, the callers that a later link shows go in front."""
    frames = root.error.frames
    if all(is_library(frame) for frame in frames):
        for link in root.incident.errors:
            own = [index for index, frame in enumerate(link.frames) if not is_library(frame)]
            if own:
                return link.frames[: own[-1] + 1] + frames
    return frames
