"""Finds out what the planner must know: which containers have room, and who else is on the GPUs."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from orchestrator.agent import nvidia
from orchestrator.agent.node import proxmox
from orchestrator.agent.node.containers import Containers
from orchestrator.agent.node.leases import Lease
from orchestrator.agent.node.planner import Site
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.parallel import each
from orchestrator.protocol.records import Gpu, Place, Sighting, Survey
from orchestrator.protocol.shapes import conform
from orchestrator.protocol.units import format_size

_SURVEY_SECONDS = 45.0
_MAX_GPUS = 64


class Scouted(NamedTuple):
    surveys: dict[str, Survey | OrchestratorError]  # by site
    strangers: dict[str, str]  # for a GPU, who is on it


def _processes_on_gpus() -> dict[str, str]:
    """Only the node sees every container's processes."""
    users = {}
    with contextlib.suppress(OrchestratorError):
        for process in nvidia.processes():
            vmid = proxmox.container_of(process.pid)
            where = f" in container {vmid}" if vmid else ""
            users[process.gpu] = f"used by {process.name[-60:]}, pid {process.pid}{where}"
    return users


def scout(
    containers: Containers, places: dict[str, Place], with_gpus: bool, admission: dict[str, Any] | None = None
) -> Scouted:
    """Surveys have the keys of `places`. With `admission`, they are `machine.admit` with those arguments."""
    op = "machine.admit" if admission else "machine.survey"
    arguments = {"with_gpus": with_gpus, **(admission or {})}
    strangers: dict[str, str] = {}

    def ask(place: Place | None) -> Survey | None:
        if place is None:
            strangers.update(_processes_on_gpus())
            return None
        reply = containers.call(place, op, insist=bool(admission), timeout=_SURVEY_SECONDS, **arguments)
        survey = conform(reply.result, Survey)
        survey["gpus"] = list({gpu["uuid"][:80]: gpu for gpu in survey["gpus"][:_MAX_GPUS]}.values())
        survey["cpus"] = max(1, min(survey["cpus"], proxmox.cpu_limit(place["vmid"]) or survey["cpus"]))
        return survey

    surveys: dict[str, Survey | OrchestratorError] = {}
    # None stands for the node, which is asked meanwhile.
    asked = [*places.values(), None] if with_gpus and places else places.values()
    for key, found in zip(places, each(ask, asked)):
        assert found is not None
        surveys[key] = found
        for gpu in [] if isinstance(found, OrchestratorError) else found["gpus"]:
            if nvidia.memory_in_use(gpu):
                strangers.setdefault(gpu["uuid"], "used by a process that is not a run")
    return Scouted(surveys, strangers)


def site_from(survey: Survey | OrchestratorError, known_gpus: list[Gpu]) -> Site:
    if isinstance(survey, OrchestratorError):
        return Site([], 1, problem=survey.message[:300].rstrip("."))
    problem = None
    if survey["disk_low"]:
        # Rounded, so that the reason is not rewritten with each byte.
        problem = f"paused, with under {format_size((survey['disk_free'] // 10**8 + 1) * 10**8)} of disk free"
    return Site([gpu["uuid"] for gpu in known_gpus], survey["cpus"], problem=problem)


def is_spent(containers: Containers, lease: Lease) -> bool:
    """Whether another queue's run is over, though that queue has not said so. Only a look inside can tell."""
    with contextlib.suppress(OrchestratorError):
        if containers.ready(lease["place"]["vmid"]):
            reply = containers.call(
                lease["place"], "runs.watch", timeout=10, run=lease["run"], seen=None, wait=0
            )
            status = conform(reply.result, Sighting)["status"]
            return bool(status and (status["ended"] or status["lost"]) and not status["orphans"])
    return False
