"""Submitting, finding, following and stopping runs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from orchestrator.agent.node import admission, history, lifecycle
from orchestrator.agent.node.node import Node
from orchestrator.agent.node.proxmox import NotHere
from orchestrator.agent.watcher import wait_until
from orchestrator.protocol import references
from orchestrator.protocol.batches import Private, Submission, Webhook
from orchestrator.protocol.errors import ContainerDown, OrchestratorError
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.records import LogPart, Record, has_ended, is_over, place_of
from orchestrator.protocol.references import Kind, Match, Who, check_owner
from orchestrator.protocol.server import operation
from orchestrator.protocol.shapes import conform, malformed
from orchestrator.protocol.views import Run, view

# A launch answers with the job's first words if they come this soon, and with its end if that follows at
# once.
_FIRST_WORDS = {"offset": 0, "size": 1 << 20, "wait": 0.25, "linger": 0.012}


@operation
def submit(
    node: Node,
    submission: Submission,
    private: Private | None,
    webhook: Webhook | None,
    upload: dict[str, Any] | None = None,
    follow: bool = False,
    payload: bytes = b"",
) -> Reply:
    """Deploy, queue, launch and first look at the log, so that a warm launch is one round trip."""
    first = submission["steps"][0]
    if upload:
        node.containers.call(first["record"]["places"][0], "snapshots.put", payload, insist=True, **upload)
    admission.set_webhook(node, submission, webhook)
    admission.accept(node, submission, private)
    if first["search"]:
        return Reply(None)
    record = node.state.runs.find(first["record"]["id"]) or first["record"]  # queued, even if unreadable now
    if follow and record["status"]:
        with contextlib.suppress(OrchestratorError, OSError):
            return _read(node, record, **_FIRST_WORDS)
    return _progress(record, 0)


@operation
def examine(node: Node, submission: Submission) -> None:
    """Refuses what `submit` would, and queues nothing."""
    admission.examine(node, submission)


def _progress(record: Record, offset: int, *, problem: ContainerDown | None = None) -> Reply:
    """The reply of `read` when there is no log to read from."""
    done = has_ended(record) and not (record["status"] and record["status"]["started"])
    part = {"start": offset, "end": offset, "total": offset, "final": done}
    return Reply({"run": view(record, stale=bool(problem)), **part})


def _read(node: Node, record: Record, **query: Any) -> Reply:
    reply = node.containers.call(
        place_of(record), "logs.read", run=record["id"], seen=record["status"], **query
    )
    part = conform(reply.result, LogPart)
    plain = query.get("grep") is None
    misplaced = query.get("tail") is None and part["start"] != query["offset"]
    if (
        misplaced
        or not 0 <= part["start"] <= part["end"]
        or (plain and part["end"] - part["start"] != len(reply.payload))
    ):
        raise malformed()
    status = part["sighting"]["status"]
    with contextlib.suppress(OSError):  # a full disk on the node must not hide the log
        record = record if is_over(record) else lifecycle.absorb(node, record, part["sighting"])
    # Only a size taken after the end is the last one.
    final = has_ended(record) and (status is None or bool(status["ended"] or status["lost"]))
    answer = {
        "run": view(record),
        "start": part["start"],
        "end": part["end"],
        "total": part["total"],
        "final": final,
    }
    return Reply(answer, reply.payload)


@operation
def read(
    node: Node, run: str, who: Who, reason: str | None = None, insist: bool = True, **query: Any
) -> Reply:
    """A long poll for a run's log and state. While it is queued, waits for a `reason` other than this one."""
    run_id = history.run_id(node.state, run, who)
    node.revive()
    record = wait_until(
        lambda: node.state.runs.get(run_id),
        lambda found: found["status"] or view(found)["queue_reason"] != reason,
        node.state.changes,
        query.get("wait", 0),
    )
    if not (record["status"] and record["status"]["started"]):
        return _progress(record, query["offset"])
    if is_over(record) and not query["size"]:
        return Reply({**_progress(record, query["offset"]).result, "final": True})
    if reason:
        query["wait"] = 0  # that it has started is news already
    return _read(node, record, insist=insist, **query)


@operation
def find(
    node: Node, reference: str, who: Who, kinds: list[Kind], look: Sequence[Kind] = (), live: bool = False
) -> list[Match]:
    matches = history.find(node.state, reference, who, kinds, live)
    if len(matches) == 1 and matches[0]["kind"] in look:
        match = matches[0]
        with contextlib.suppress(OrchestratorError):  # if this is the one meant, the next request says why
            if match["kind"] in references.RUNS:
                match["run"] = show(node, match["id"], who)
            elif match["kind"] == "sweep":
                from orchestrator.agent.node.ops import batches  # slow to load, and seldom needed

                match["sweep"] = batches.sweep(node, match["id"])
    return matches


@operation
def show(node: Node, run: str, who: Who) -> Run:
    record = node.state.runs.get(history.run_id(node.state, run, who))
    node.revive()
    try:
        return view(lifecycle.observe(node, record, insist=True))
    except ContainerDown:
        return view(record, stale=True)


@operation
def record(node: Node, run: str, who: Who) -> Record:
    return node.state.runs.get(history.run_id(node.state, run, who))


@operation
def recall(node: Node, run: str, who: Who) -> tuple[Run, Record]:
    now = show(node, run, who)
    return now, node.state.runs.get(now["id"])


@operation
def previous(node: Node, run: str, who: Who) -> Run | None:
    """The same owner's last earlier run in the same project that got to start."""
    this, passed = node.state.runs.get(history.run_id(node.state, run, who)), False
    for run_id, _ in history.of(
        node.state, Who(owner=this["owner"], project=this["project"]), references.RUNS
    ):
        if (
            passed
            and (found := node.state.runs.find(run_id))
            and found["status"]
            and found["status"]["started"]
        ):
            return view(found)
        passed = passed or run_id == this["id"]
    return None


@operation
def stop(node: Node, run: str, who: Who, any_owner: bool, grace: float) -> Run:
    found = node.state.runs.get(history.run_id(node.state, run, who))
    check_owner(found, who, any_owner)
    found = lifecycle.request_stop(node, found["id"], f"stopped by {who['owner']}", grace)
    node.revive()
    try:
        # Most jobs end at once, which then takes no further round trip.
        return view(lifecycle.observe(node, lifecycle.deliver_stop(node, found, insist=True), wait=0.2))
    except NotHere:  # destroyed or migrated, so nobody will ever look inside; the user has let the run go
        return view(lifecycle.abandon(node, found))
    except ContainerDown:
        return view(found, stale=True)


@operation
def release(node: Node, runs: list[str]) -> None:
    """Lets held members of a job launch, now that every node has placed its own."""
    with node.state.lock():
        for run in map(node.state.runs.get, runs):
            if run["held_until"] and not run["stop"]:
                node.state.runs.save({**run, "held_until": None})
