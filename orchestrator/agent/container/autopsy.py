"""Diagnoses a run from all that its container knows: the log, the exit record, alerts and stacks."""

from __future__ import annotations

import contextlib
import dataclasses
import linecache
import os
from typing import Any

from orchestrator.agent.container import stacks, workspace
from orchestrator.agent.container.folder import RunFolder, is_final
from orchestrator.agent.container.lines import count_lines, read_at
from orchestrator.agent.container.store import Store
from orchestrator.diagnosis.analysis import diagnose
from orchestrator.diagnosis.catalogue import BY_ID, UNKNOWN, USER_ERROR
from orchestrator.diagnosis.finding import Evidence, Finding
from orchestrator.diagnosis.report import finding_of
from orchestrator.diagnosis.stacks import diagnose_stacks
from orchestrator.protocol import trees
from orchestrator.protocol.errors import SnapshotIncomplete
from orchestrator.protocol.records import Status

_CONTEXT_LINES = 3


def _in_snapshot(store: Store, snapshot: str | None, path: str) -> bytes | None:
    with contextlib.suppress(SnapshotIncomplete):
        entry = workspace.entry_at(store, snapshot, path) if snapshot else None
        if entry and entry.kind in (trees.FILE, trees.PROGRAM):
            return b"".join(map(store.load, entry.objects()[:1]))
    return None


def own_source(folder: RunFolder, file: str) -> tuple[str, list[str]] | None:
    """A traceback's file as it was in the run's snapshot, whatever happened to the working folder since."""
    job = folder.order()["job"]
    path = os.path.normpath(os.path.join(folder.job_folder(), file))
    real = os.path.realpath(folder.path)
    for root, snapshot in (("work", job["snapshot"]), ("bundle", job["trainer"])):
        for prefix in (f"{folder.path}/{root}/", f"{real}/{root}/"):
            if path.startswith(prefix) and (
                data := _in_snapshot(Store(folder.runs_dir), snapshot, path[len(prefix) :])
            ):
                return path[len(prefix) :], [line.decode(errors="replace") for line in data.splitlines()]
    return None


def own_code(folder: RunFolder, finding: Finding) -> dict[str, Any] | None:
    for frame in reversed(finding.frames):
        if found := own_source(folder, frame.file):
            first = max(1, frame.line - _CONTEXT_LINES)
            lines = [line[:300] for line in found[1][first - 1 : frame.line + _CONTEXT_LINES]]
            return {
                "file": found[0],
                "path": frame.file,
                "line": frame.line,
                "first_line": first,
                "lines": lines,
            }
    return None


def judge_stacks(folder: RunFolder, text: str) -> Finding:
    sources: dict[str, tuple[str, list[str]] | None] = {}

    def read(file: str, line: int) -> str:
        if file not in sources:
            sources[file] = own_source(folder, file)
        own = sources[file]
        return "".join(own[1][line - 1 : line]) if own else linecache.getline(file, line)

    try:
        return diagnose_stacks(text, read)
    finally:
        linecache.clearcache()


def saved_stacks(folder: RunFolder) -> str:
    return read_at(folder.saved_stacks, 0, 1 << 20).decode(errors="replace")


def _from_log(folder: RunFolder, status: Status) -> Finding:
    # A signal that we sent ourselves says nothing about the job.
    exit_code = None if status["stop_reason"] else status["exit_code"]
    with open(folder.log, "rb") as log:
        log.seek(status["log_start"])
        finding = diagnose(log, exit_code, oom_killed=status["oom_killed"])
    if status["log_start"] and finding.evidence:  # a later attempt: number its lines as in the whole log
        before = count_lines(folder.log, status["log_start"])
        evidence = [
            Evidence(item.line + before, item.offset + status["log_start"], item.text)
            for item in finding.evidence
        ]
        return dataclasses.replace(finding, evidence=evidence)
    return finding


def _plain(kind: str, message: str, **changes: Any) -> Finding:
    """A finding whose evidence is the run's record, not its log."""
    finding = finding_of(BY_ID.get(kind, UNKNOWN), message=message, identity=message.partition(" for ")[0])
    return dataclasses.replace(finding, evidence=[Evidence(0, 0, message)], **changes)


def examine(folder: RunFolder, status: Status, path: str | None = None) -> Finding:
    """With the job's `path`, a live run's stacks are looked at too."""
    if status["note"] and status["exit_code"] in (125, 126, 127):
        return _plain(
            USER_ERROR.id,
            status["note"],
            explanation="The command could not be started.",
            advice=status["note"],
        )
    finding, live = _from_log(folder, status), not is_final(status)
    alerts = {alert["kind"]: alert["detail"] for alert in status["alerts"]}
    if live and finding.kind != "none" and not alerts:
        # A caught error looks fatal while it is the last thing printed, but this job is still alive.
        finding = dataclasses.replace(
            finding, explanation=f"The run is still going, so it may have handled this. {finding.explanation}"
        )
    if finding.kind not in ("none", "unknown"):
        return finding
    dump = ""
    if live and path:
        dump = stacks.capture(folder, path)
    elif status["stop_reason"] or "stalled" in alerts:
        dump = saved_stacks(folder)
    if dump and (hang := judge_stacks(folder, dump)).kind != "none":
        return hang
    if "nan-loss" in alerts:
        return _plain("nan-loss", alerts["nan-loss"])
    if "stalled" in alerts:
        advice = f"`orchestrator stacks {folder.id}` shows what each thread was waiting for."
        return _plain(
            "unknown",
            alerts["stalled"],
            explanation="The job hangs, and its stacks show no deadlock.",
            advice=advice,
        )
    if status["lost"] and finding.kind == "none":
        advice = (
            "Look at the node's journal for a reboot or a container stop. "
            "`orchestrator rerun --resume` goes on from its files."
        )
        return _plain(
            "unknown",
            status["note"] or "",
            explanation="The run was lost, and its log shows no failure.",
            advice=advice,
        )
    return finding
