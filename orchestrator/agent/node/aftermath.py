"""After a run: keeps on the node what should be known without its container, and tells the webhook."""

from __future__ import annotations

from typing import Any, Optional

from orchestrator.agent.node import adaptive, notifications, sweeps
from orchestrator.agent.node.node import Node
from orchestrator.agent.node.proxmox import NotHere
from orchestrator.protocol.errors import OrchestratorError, Unreachable
from orchestrator.protocol.files import write_atomically, write_json
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.records import Record, Verdict, place_of, state_of
from orchestrator.protocol.shapes import conform

LOG_ENDING_BYTES = 16384
_SLOW_SECONDS = 900.0


def _ask(node: Node, record: Record, op: str, **arguments: Any) -> Reply:
    return node.containers.call(place_of(record), op, timeout=_SLOW_SECONDS, run=record["id"], **arguments)


def _gather(node: Node, record: Record) -> None:
    status = record["status"]
    assert status
    ending = _ask(node, record, "logs.ending", size=LOG_ENDING_BYTES).payload[-LOG_ENDING_BYTES:]
    write_atomically(node.state.log_ending(record["id"]), ending, durable=False)
    sweep = node.state.batches.find(record["trial"]["sweep"]) if record["trial"] else None
    if sweep and sweep["search"] and (metric := sweep["search"]["metric"]):
        result = _ask(node, record, "metrics.result", name=metric, reduce=sweep["search"]["reduce"]).result
        record["value"] = conform(result, Optional[float])  # type: ignore[arg-type]
        write_json(node.state.curve(record["id"]), adaptive.curve(node, record, metric), durable=False)
    if state_of(record) == "failed" or status["alerts"]:
        found = conform(_ask(node, record, "diagnosis.verdict").result, Verdict)
        if found["kind"] != "none":
            record["verdict"] = Verdict(
                kind=found["kind"][:40],
                exception=found["exception"] and found["exception"][:100],
                message=found["message"] and found["message"][:300],
                fingerprint=found["fingerprint"] and found["fingerprint"][:40],
            )


def settle(node: Node, record: Record) -> None:
    """Raises, to be tried again, while the container cannot be asked or the node's disk is full."""
    if record["status"] and record["status"]["started"]:
        try:
            _gather(node, record)
        except OrchestratorError as error:
            # If its folder or its container is gone, the record is still worth closing.
            if isinstance(error, Unreachable) and not isinstance(error, NotHere):
                raise
    with node.state.lock():
        if node.state.runs.is_active(record["id"]):
            sweeps.note_ended_trial(node, record)
            notifications.of_ending(node.state, record)
            node.state.runs.finish(record)
