"""Moves one run along: launches it, notes what its container reports, and stops it.

Any process may take any of these steps at any time. The claim in the container makes that safe.
"""

from __future__ import annotations

import contextlib
import time

from orchestrator.agent.node import notifications, proxmox
from orchestrator.agent.node.node import Node
from orchestrator.protocol.errors import OrchestratorError, Unreachable
from orchestrator.protocol.records import (
    SCHEMA,
    Order,
    Record,
    Sighting,
    Status,
    Stop,
    blank_status,
    gpus_held,
    is_over,
    is_underway,
    is_waiting,
    place_of,
)
from orchestrator.protocol.shapes import conform

_ANSWER_SECONDS = 30.0
_MAX_TEXT = 1000


def _bounded(status: Status) -> Status:
    """Only the fields that we know, at a size fit for a record."""
    known = blank_status(**{name: status[name] for name in Status.__annotations__})  # type: ignore[literal-required]
    known["note"] = status["note"] and status["note"][:_MAX_TEXT]
    known["stop_reason"] = status["stop_reason"] and status["stop_reason"][:_MAX_TEXT]
    known["alerts"] = [
        {"kind": alert["kind"], "detail": alert["detail"][:_MAX_TEXT], "time": alert["time"]}
        for alert in status["alerts"][:8]
    ]
    if known["exit_code"] is not None and not 0 <= known["exit_code"] <= 255:
        known["exit_code"] = 255
    return known


def absorb(node: Node, asked: Record, sighting: Sighting) -> Record:
    """Notes what a look inside showed. `asked` is the record as it was before the look.

    If the node's disk is full, the caller learns it all the same, and a later look notes it.
    """
    status = sighting["status"] and _bounded(sighting["status"])
    latest = {
        name[:64]: value for name, value in list(sighting["latest"].items())[:32] if len(str(value)) < 32
    }
    released = bool(asked["placement"] and asked["placement"]["released"])
    if status == asked["status"] and not released:
        return {**asked, "latest": latest or asked["latest"]}
    with node.state.lock():
        record = node.state.runs.get(asked["id"])
        # A slower look must not undo a later one.
        if (
            is_over(record)
            or record["status"] != asked["status"]
            or record["placement"] != asked["placement"]
        ):
            return record
        stored, before = record.copy(), record["status"] or blank_status()
        if status is None and record["status"] is None:
            record["placement"] = None  # its container stopped before the launch, so it queues again
            if record["stop"]:
                record["status"] = blank_status(ended=time.time(), stop_reason=record["stop"]["reason"])
        else:
            status = status or {**before, "lost": True, "note": "Its folder in the container is gone."}
            if status["stop_reason"] == "cancelled" and record["stop"]:
                status["stop_reason"] = record["stop"]["reason"]
            if status["lost"]:
                status["ended"] = None
            if status == record["status"]:
                return record
            record.update({"status": status, "latest": latest or record["latest"], "queue_reason": None})
        with contextlib.suppress(OSError):
            _note_change(node, stored, record)
        return record


def _alerts_of(record: Record) -> list[str]:
    return [alert["kind"] for alert in record["status"]["alerts"]] if record["status"] else []


def _note_change(node: Node, was: Record, now: Record) -> None:
    known = _alerts_of(was)
    for kind in _alerts_of(now):
        if kind not in known:
            notifications.of_alert(node.state, was, kind)
    if is_over(now):
        _hand_over(node, was)
    node.state.runs.save(now)
    node.leases.publish(node.state.runs.active())


def _hand_over(node: Node, ending: Record) -> None:
    """Passes a run's GPUs to the one that replaces it, with no moment in which another could take them."""
    for other in node.state.runs.active():
        if is_waiting(other) and ending["id"] in other["replaces"] and gpus_held(ending):
            node.state.runs.save({**other, "inherited": gpus_held(ending)})
            return


def observe(node: Node, record: Record, wait: float = 0, *, insist: bool = False) -> Record:
    if not is_underway(record):
        return record
    reply = node.containers.call(
        place_of(record),
        "runs.watch",
        insist=insist,
        timeout=wait + _ANSWER_SECONDS,
        run=record["id"],
        seen=record["status"],
        wait=wait,
    )
    return absorb(node, record, conform(reply.result, Sighting))


def is_due(record: Record) -> bool:
    placement = record["placement"]
    return bool(
        placement
        and not (placement["released"] or record["status"] or record["stop"] or record["held_until"])
    )


def _may_have_rival(node: Node, record: Record) -> bool:
    """After a reboot its GPUs can have gone to another queue, or to ours if its record was unreadable."""
    assert record["placement"]
    if node.leases.unlaunched_at_boot().get(record["id"]) == record["placement"]["time"]:
        return True
    others = (
        other for other in node.state.runs.active() if other["id"] != record["id"] and other["placement"]
    )
    return any(set(gpus_held(other)) & set(gpus_held(record)) for other in others)


def _release(node: Node, record: Record) -> Record:
    assert record["placement"]
    record = {**record, "placement": {**record["placement"], "released": True}}
    node.state.runs.save(record)
    node.leases.publish(node.state.runs.active())
    return record


def launch(node: Node, record: Record) -> Record:
    if not is_due(record):
        return record
    # Connect, then read again: if the container stopped and its GPUs went to another, one of these shows it.
    peer = node.containers.peer(place_of(record)["vmid"])
    with node.state.lock():
        record = node.state.runs.get(record["id"])
        private = node.secrets.fetch(record["private"])
        if is_due(record) and _may_have_rival(node, record):
            return _release(node, record)
    job, placement = record["job"], record["placement"]
    if not is_due(record) or not placement:
        return record
    if missing := [name for name in job["secrets"] if name not in private["secrets"]]:
        record = observe(node, record)
        if is_due(record):
            return stop(node, record["id"], f"the node restarted and forgot the secret {missing[0]}", 0)
        return record
    order = Order(
        schema=SCHEMA,
        id=record["id"],
        project=record["project"],
        job=job,
        place=place_of(record),
        placement=placement,
    )
    secrets = {name: private["secrets"][name] for name in job["secrets"]}
    try:
        reply = peer.call(
            "runs.launch", {"order": order, "secrets": secrets, "ambient": private["ambient"]}, timeout=60
        )
    except OrchestratorError as error:
        explain_wait(node, record["id"], error.message)
        raise
    return absorb(node, record, conform(reply.result, Sighting))


def explain_wait(node: Node, run_id: str, reason: str) -> None:
    with node.state.lock():
        record = node.state.runs.get(run_id)
        if record["status"] is None and record["queue_reason"] != reason[:300]:
            node.state.runs.save({**record, "queue_reason": reason[:300]})


def request_stop(node: Node, run_id: str, reason: str, grace: float) -> Record:
    """Records the wish. A run that has no container yet ends here and now."""
    with node.state.lock():
        record = node.state.runs.get(run_id)
        if is_over(record) or (record["stop"] and record["stop"]["grace"] <= grace):
            return record
        record["stop"] = Stop(reason=reason, grace=grace)
        if is_waiting(record):
            record["status"] = blank_status(ended=time.time(), stop_reason=reason)
        try:
            node.state.runs.save(record)
            return record
        except OSError:
            if not is_underway(record):
                raise
    # The job may be what fills the disk. With no record of the wish, it is carried out now or not at all.
    try:
        return deliver_stop(node, record, insist=True)
    except Unreachable as error:
        raise OrchestratorError(
            f"{error.message} The node's disk is too full to keep the request to stop.", "Free some space."
        ) from None


def deliver_stop(node: Node, record: Record, *, insist: bool = False) -> Record:
    wish = record["stop"]
    if not wish or not is_underway(record):
        return record
    reply = node.containers.call(
        place_of(record),
        "runs.stop",
        insist=insist,
        timeout=wish["grace"] + _ANSWER_SECONDS,
        run=record["id"],
        **wish,
    )
    return absorb(node, record, conform(reply.result, Sighting))


def stop(node: Node, run_id: str, reason: str, grace: float) -> Record:
    """If the container cannot be told now, the scheduler tells it later."""
    record = request_stop(node, run_id, reason, grace)
    with contextlib.suppress(Unreachable):
        return deliver_stop(node, record)
    return record


def release_if_stopped(node: Node, record: Record) -> None:
    """A stopped container has no processes, so its runs' GPUs are free, though their fate is not known."""
    vmid, placement = place_of(record)["vmid"], record["placement"]
    if vmid is None or placement is None or placement["released"]:
        return
    with node.state.lock():  # held while asking, so that no launch slips in between the answer and its use
        current = node.state.runs.get(record["id"])
        if current["placement"] == placement and is_underway(current) and proxmox.is_stopped(vmid):
            _release(node, current)


def abandon(node: Node, record: Record) -> Record:
    """Ends a run whose container is no longer on this node."""
    status: Status = {**(record["status"] or blank_status()), "lost": True, "orphans": False}
    status["note"] = "Its container is no longer on the node."
    return absorb(node, node.state.runs.get(record["id"]), Sighting(status=status, latest={}))
