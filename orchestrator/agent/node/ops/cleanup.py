"""`rm` and `gc`: decides what may go, has the container delete it, and only then drops the records."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from orchestrator.agent import versions
from orchestrator.agent.node import claims, lifecycle, proxmox, trials
from orchestrator.agent.node.node import Node
from orchestrator.agent.node.state import NodeState
from orchestrator.agent.watcher import wait_until
from orchestrator.protocol import files, placeholder
from orchestrator.protocol.batches import Batch
from orchestrator.protocol.errors import NotFound, OrchestratorError
from orchestrator.protocol.reclaiming import Removal, Tidied
from orchestrator.protocol.records import Place, Record, is_over, place_of, site_of
from orchestrator.protocol.references import Who, check_owner
from orchestrator.protocol.server import operation
from orchestrator.protocol.shapes import conform

_SETTLE_SECONDS = 10.0


def _members(state: NodeState, item_id: str, runs: dict[str, Record], batches: dict[str, Batch]) -> None:
    if state.runs.exists(item_id):
        runs[item_id] = state.runs.get(item_id)
    elif batch := state.batches.find(item_id):
        batches[item_id] = batch
        for member in (
            *batch["steps"],
            *(trials.run_id(batch, tried) for tried in trials.created(state, batch)),
        ):
            _members(state, member, runs, batches)


def _await_settling(node: Node, records: list[Record]) -> None:
    """A run that has just ended is still being diagnosed and announced, which needs its folder."""
    node.revive()
    state = node.state
    ended = [record["id"] for record in records if is_over(record)]
    wait_until(lambda: not any(map(state.runs.is_active, ended)), bool, state.changes, _SETTLE_SECONDS)


def _claim_on(record: Record, claimed: dict[str, str], state: NodeState) -> str | None:
    parent = record["parent"]
    return claimed.get(record["id"]) or (
        claimed.get(parent) if parent and state.batches.is_active(parent) else None
    )


def _delete_folders(node: Node, place: Place, ids: list[str], dry_run: bool) -> dict[str, Removal]:
    try:
        reply = node.containers.call(place, "disk.remove", insist=True, runs=ids, dry_run=dry_run)
    except proxmox.NotHere:
        if str(place["vmid"]) in proxmox.guests():  # it has moved, and its files with it
            raise
        return {}
    return {removal["id"]: removal for removal in conform(reply.result, list[Removal])}


def _delete(node: Node, records: list[Record], dry_run: bool) -> list[Removal]:
    by_site: dict[str, list[Record]] = {}
    for record in records:
        by_site.setdefault(site_of(place_of(record)) if record["placement"] else "", []).append(record)
    removals = []
    for site, group in by_site.items():
        ids = [record["id"] for record in group]
        found = _delete_folders(node, place_of(group[0]), ids, dry_run) if site else {}
        for run_id in ids:
            removal = found.get(run_id) or Removal(id=run_id, bytes=0, output_bytes=0, files_with=None)
            keeper = removal["files_with"] and removal["files_with"][:20]
            removals.append(
                Removal(
                    id=run_id, bytes=removal["bytes"], output_bytes=removal["output_bytes"], files_with=keeper
                )
            )
            if not dry_run:
                with node.state.lock():
                    node.state.runs.delete(run_id)
                files.remove(node.state.log_ending(run_id))
                files.remove(node.state.curve(run_id))
    return removals


def _forget_batch(state: NodeState, batch_id: str) -> None:
    with state.lock():
        state.batches.delete(batch_id)
        files.remove(f"{state.trials}/{batch_id}")


@operation
def remove(node: Node, ids: list[str], who: Who, any_owner: bool, dry_run: bool) -> list[Removal]:
    """Runs, or sweeps and playbooks with all their runs. If one is refused, none is removed."""
    state = node.state
    runs: dict[str, Record] = {}
    batches: dict[str, Batch] = {}
    for item_id in ids:
        _members(state, item_id, runs, batches)
        if dry_run and item_id not in runs and item_id not in batches:
            raise NotFound(f"There is no record of {item_id}.", "`orchestrator ps --all` lists the runs.")
    for item in (*batches.values(), *runs.values()):
        check_owner(item, who, any_owner)
    records = [lifecycle.observe(node, record, insist=True) for record in runs.values()]
    unfinished = [*filter(state.batches.is_active, batches), *(r["id"] for r in records if not is_over(r))]
    for item_id in unfinished:
        raise OrchestratorError(f"{item_id} has not ended.", f"First: orchestrator stop {item_id}")
    _await_settling(node, records)
    claimed = claims.on_runs(state)
    holders = {
        **{b: claimed.get(b) for b in batches},
        **{r["id"]: _claim_on(r, claimed, state) for r in records},
    }
    for item_id, holder in holders.items():
        if holder:
            raise OrchestratorError(
                f"{item_id} is still needed by {holder}.", "Wait for that to end, or stop it."
            )
    if not dry_run and len({site_of(place_of(record)) for record in records}) > 1:
        _delete(node, records, dry_run=True)  # each container checks only its own
    removals = _delete(node, records, dry_run)
    for batch_id in [] if dry_run else batches:
        _forget_batch(state, batch_id)
    return removals


def _every_run(state: NodeState) -> tuple[list[Record], bool]:
    """And whether all could be read. Active ones come first, so that none is missed as it ends."""
    records = {record["id"]: record for record in state.runs.active()}
    whole = not (state.runs.unreadable() or state.batches.unreadable() or state.schedules.unreadable())
    for run_id in state.runs.finished_ids():
        try:
            with contextlib.suppress(NotFound):
                records[run_id] = state.runs.get(run_id)
        except OrchestratorError:
            whole = False
    return list(records.values()), whole


def _forget_emptied_batches(state: NodeState, removed: list[Record]) -> None:
    parents = {record["parent"] for record in removed}
    while parents:
        batch = state.batches.find(parents.pop() or "")
        if batch and batch["id"] not in claims.on_runs(state):
            runs: dict[str, Record] = {}
            inner: dict[str, Batch] = {}
            _members(state, batch["id"], runs, inner)
            if not runs and len(inner) == 1:
                _forget_batch(state, batch["id"])
                parents.add(batch["parent"])


@operation
def collect(
    node: Node,
    place: Place,
    who: Who | None,
    outputs: bool,
    older_than: float,
    dry_run: bool,
    **choices: bool,
) -> dict[str, Any]:
    """One container's `gc`, for this owner in this project, or for everyone."""
    state = node.state

    def is_ours(record: Record) -> bool:
        holds_a_shell = record["job"]["command"] == placeholder.COMMAND  # which belongs to no project
        mine = who is None or (
            record["owner"] == who["owner"] and (record["project"] == who["project"] or holds_a_shell)
        )
        return mine and site_of(place_of(record)) == site_of(place)

    node.containers.peer(place["vmid"], insist=True)
    _await_settling(node, [lifecycle.observe(node, r) for r in state.runs.active() if is_ours(r)])
    records, whole = _every_run(state)
    finished = [record for record in records if is_ours(record) and is_over(record)]
    claimed, cutoff = claims.on_runs(state), time.time() - older_than
    old = [r for r in finished if outputs and (not older_than or _ended(r) <= cutoff)]
    reply = node.containers.call(place, "disk.obstacles", runs=[record["id"] for record in old])
    in_use = conform(reply.result, dict[str, str])
    spared = {
        r["id"]: user[:300] for r in old if (user := _claim_on(r, claimed, state) or in_use.get(r["id"]))
    }
    leaving = [record for record in old if record["id"] not in spared]
    removals = _delete(node, leaving, dry_run)
    if not dry_run:
        _forget_emptied_batches(state, leaving)
    gone, needed = {record["id"] for record in leaving}, None
    with contextlib.suppress(OrchestratorError):
        needed = claims.on_snapshots(state, [r for r in records if r["id"] not in gone]) if whole else None
    reply = node.containers.call(
        place,
        "disk.tidy",
        finished=[record["id"] for record in finished if record["id"] not in gone],
        leaving=sorted(gone),
        project=who and who["project"],
        queue=state.name,
        needed=needed,
        dry_run=dry_run,
        **choices,  # type: ignore[arg-type]
    )
    if place["vmid"] and not dry_run:  # not counted, or each of the node's targets would report it
        versions.remove_unused(state.home, dry_run=False)
    return {
        "removed": removals,
        "spared": spared,
        **conform(reply.result, Tidied),
        "whole": needed is not None,
    }


def _ended(record: Record) -> float:
    """A lost run has no end, so it counts from its start."""
    status = record["status"]
    return (status and (status["ended"] or status["started"])) or record["created"]
