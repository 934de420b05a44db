"""Passes requests on to a container's agent."""

from __future__ import annotations

from typing import Any

from orchestrator.agent.node import history
from orchestrator.agent.node.node import Node
from orchestrator.protocol.errors import NotFound
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.records import Place, place_of
from orchestrator.protocol.references import Who
from orchestrator.protocol.server import operation
from orchestrator.protocol.views import view


@operation
def call(node: Node, place: Place, op: str, args: dict[str, Any], payload: bytes = b"") -> Reply:
    return node.containers.peer(place["vmid"], insist=True).call(op, {"place": place, **args}, payload)


@operation
def about_run(
    node: Node, run: str, who: Who, op: str, args: dict[str, Any], insist: bool = True, payload: bytes = b""
) -> Reply:
    """The same, for the container that has this run."""
    record = node.state.runs.get(history.run_id(node.state, run, who))
    if not (record["status"] and record["status"]["started"]):
        raise NotFound(
            f"Run {record['id']} has not started.", f"`orchestrator show {record['id']}` says why."
        )
    peer = node.containers.peer(place_of(record)["vmid"], insist=insist)
    return peer.call(op, {"place": place_of(record), "run": record["id"], **args}, payload)


@operation
def with_record(node: Node, run: str, who: Who, op: str, args: dict[str, Any]) -> Reply:
    """As `about_run`, but the record comes back beside the answer; alone, if the run has not started."""
    record = node.state.runs.get(history.run_id(node.state, run, who))
    answer = about_run(node, record["id"], who, op, args) if view(record)["started"] else Reply(None)
    return Reply([record, answer.result], answer.payload)
