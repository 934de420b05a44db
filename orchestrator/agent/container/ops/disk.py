"""The container's part in `rm` and `gc`. The node has already decided whose runs may go."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from orchestrator.agent import versions
from orchestrator.agent.container.pins import Pins
from orchestrator.agent.container.reclaim import Reclaimer, snapshots_of
from orchestrator.agent.container.store import SETTLING_SECONDS
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.reclaiming import Freed, Removal, Tidied
from orchestrator.protocol.records import Place
from orchestrator.protocol.server import operation

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent


@operation
def obstacles(agent: ContainerAgent, place: Place, runs: list[str]) -> dict[str, str]:
    return Reclaimer(agent.runs_dir(place), True).obstacles([agent.folder(place, run) for run in runs])


@operation
def remove(agent: ContainerAgent, place: Place, runs: list[str], dry_run: bool) -> list[Removal]:
    if in_use := obstacles(agent, place, runs):
        run, user = next(iter(in_use.items()))
        raise OrchestratorError(f"The folder of run {run} is in use by {user}.", "End that first.")
    return Reclaimer(agent.runs_dir(place), dry_run).remove([agent.folder(place, run) for run in runs])


@operation
def tidy(
    agent: ContainerAgent,
    place: Place,
    finished: list[str],
    leaving: list[str],
    project: str | None,
    queue: str,
    needed: list[str] | None,
    unused_code: bool,
    caches: bool,
    dry_run: bool,
) -> Tidied:
    """`needed` is the snapshots that the records of `queue` name, or None if it cannot tell."""
    reclaimer, store = Reclaimer(agent.runs_dir(place), dry_run), agent.store(place)
    gone = set(leaving)
    staying = [folder for folder in reclaimer.folders() if folder.id not in gone]
    freed = Freed(copies=0, code=0, caches=0, leftovers=reclaimer.empty_trash())
    freed["leftovers"] += versions.remove_unused(agent.home, dry_run)
    freed["copies"] = sum(reclaimer.prune(agent.folder(place, run)) for run in finished)
    freed["copies"] += reclaimer.drop_spares(None if project is None else [project])
    if needed is not None:
        # Other logins have queues of their own, which only their pins and their runs' folders tell of.
        pins = Pins(store, queue)
        kept = {*needed, *pins.of_others(), *(name for folder in staying for name in snapshots_of(folder))}
        if not dry_run:
            pins.keep_only(needed)
        released = {name for run in leaving for name in reclaimer.released_by(agent.folder(place, run))}
        before = time.time() - SETTLING_SECONDS if unused_code else 0
        freed["code"], loose = store.collect(
            kept, lambda name: name in released or store.last_wanted(name) <= before, dry_run
        )
        freed["leftovers"] += loose
    user = next((folder for folder in staying if folder.is_in_use()), None) if caches else None
    if caches and not user:
        freed["caches"] = reclaimer.discard(store.caches)
    return Tidied(freed=freed, caches_used_by=user.id if user else None)
