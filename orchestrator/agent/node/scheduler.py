"""One pass of the queue: look around, ask the planner, and write down what it decided."""

from __future__ import annotations

import time

from orchestrator.agent.node import planner, scouting
from orchestrator.agent.node.node import Node
from orchestrator.agent.node.planner import Earlier, Site
from orchestrator.agent.node.scouting import Scouted
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.records import (
    Gpu,
    Place,
    Placement,
    Record,
    blank_status,
    gpus_held,
    is_waiting,
    place_of,
    site_of,
    state_of,
)


def _earlier(node: Node, name: str) -> Earlier:
    record, batch = node.state.runs.find(name), node.state.batches.find(name)
    if batch:
        record = node.state.runs.find(batch["best"] or "")
        state = batch["outcome"] or "running"
    else:
        state = state_of(record) if record else "lost"
    return Earlier(state, record["id"] if record else None, site_of(place_of(record)) if record else None)


def _scout(node: Node, runs: list[Record], known: dict[str, list[Gpu]]) -> tuple[Scouted, bool]:
    """Surveys only where something could start, and never waits for a container's agent to come up."""
    held = {gpu for record in runs if record["placement"] for gpu in gpus_held(record)}
    places: dict[str, Place] = {}
    failures: dict[str, OrchestratorError] = {}
    with_gpus = False
    for place in (place for record in runs if is_waiting(record) for place in record["places"]):
        site, cards = site_of(place), known.get(site_of(place))
        if place["gpus"] and cards and all(gpu["uuid"] in held for gpu in cards):
            continue
        with_gpus = with_gpus or bool(place["gpus"])
        try:
            if site not in places and site not in failures and node.containers.ready(place["vmid"]):
                places[site] = place
        except OrchestratorError as error:
            failures[site] = error
    scouted = scouting.scout(node.containers, places, with_gpus)
    scouted.surveys.update(failures)
    return scouted, with_gpus


def tick(node: Node, scouted: Scouted | None = None, with_gpus: bool = False) -> None:
    """Places what can start; launching it is a step of its own.

    Submission passes the survey that it just made.
    """
    state = node.state
    runs = state.runs.active()
    if not any(map(is_waiting, runs)):
        with state.lock():
            node.leases.publish(state.runs.active())
        return
    known: dict[str, list[Gpu]] = state.note("gpus")
    if scouted is None:
        scouted, with_gpus = _scout(node, runs, known)
    spent = [
        lease for lease in node.leases.foreign() if with_gpus and scouting.is_spent(node.containers, lease)
    ]
    with state.lock(), node.leases.lock():
        runs, known = state.runs.active(), state.note("gpus")
        waiting = [record for record in runs if is_waiting(record)]
        sites = _sites(waiting, scouted, known, with_gpus)
        state.keep_note("gpus", known)
        taken = dict(scouted.strangers)
        taken.update(
            (lease["gpu"], f"held by {lease['owner'][:60]}")
            for lease in node.leases.foreign()
            if lease not in spent
        )
        if not with_gpus:  # nobody looked for strangers, so no GPU may be given out
            taken.update(
                (gpu, "being checked") for site in sites.values() for gpu in site.gpus if gpu not in taken
            )
        world = planner.World(
            runs=runs,
            sites=sites,
            taken=taken,
            earlier={
                name: _earlier(node, name)
                for name in {n for record in waiting for n in planner.needs_of(record)}
            },
            paused={batch["id"]: batch["halted"] for batch in state.batches.active() if batch["halted"]},
            turns=state.note("turns"),
            now=time.time(),
        )
        _record(node, planner.plan(world), runs, known)


def _sites(
    waiting: list[Record], scouted: Scouted, known: dict[str, list[Gpu]], with_gpus: bool
) -> dict[str, Site]:
    sites = {}
    for name in {site_of(place) for record in waiting for place in record["places"]}:
        survey = scouted.surveys.get(name)
        if survey is None:
            sites[name] = Site([gpu["uuid"] for gpu in known.get(name, [])], 1, fresh=False)
            continue
        if with_gpus and not isinstance(survey, OrchestratorError):
            known[name] = [{**gpu, "memory_used": None, "utilization": None} for gpu in survey["gpus"]]
        sites[name] = scouting.site_from(survey, known.get(name, []))
    return sites


def _record(node: Node, plan: planner.Plan, runs: list[Record], known: dict[str, list[Gpu]]) -> None:
    changed: dict[str, Record] = {}
    for record in filter(is_waiting, runs):
        name, update = record["id"], record.copy()
        if grant := plan.grants.get(name):
            cards = [
                gpu
                for gpu in known.get(site_of(record["places"][grant.place]), [])
                if gpu["uuid"] in grant.gpus
            ]
            update["placement"] = Placement(
                place=grant.place,
                gpus=grant.gpus,
                gpu_names=[gpu["name"][:80] for gpu in cards],
                driver=cards[0]["driver"][:40] if cards else None,
                threads=grant.threads,
                inputs=grant.inputs,
                time=time.time(),
                released=False,
            )
        elif name in plan.refusals:
            update["status"] = blank_status(ended=time.time(), stop_reason=plan.refusals[name])
        update["queue_reason"] = plan.reasons.get(name)
        if update != record:
            changed[name] = update
    # Leases first: after a crash in between, a GPU is held for nothing, and never used twice.
    node.leases.publish([changed.get(record["id"], record) for record in runs])
    for record in changed.values():
        node.state.runs.save(record)
    node.state.keep_note("turns", dict(sorted(plan.turns.items(), key=lambda item: item[1])[-200:]))
