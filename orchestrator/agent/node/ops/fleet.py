"""The state of a node's targets, and who holds each GPU."""

from __future__ import annotations

from typing import Any

from orchestrator.agent.node import scouting
from orchestrator.agent.node.leases import Lease
from orchestrator.agent.node.node import Node
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.parallel import each
from orchestrator.protocol.records import Place, is_underway, is_waiting, place_of, site_of
from orchestrator.protocol.server import operation


def _user(lease: Lease | None, stranger: str | None) -> dict[str, str | None]:
    if lease:
        return {"run": lease["run"], "owner": lease["owner"], "stranger": None}
    return {"run": None, "owner": None, "stranger": stranger}


@operation
def targets(node: Node, places: list[Place], insist: bool) -> list[dict[str, Any]]:
    node.revive()
    each(lambda vmid: node.containers.peer(vmid, insist=insist), {place["vmid"] for place in places})
    scouted = scouting.scout(node.containers, {site_of(place): place for place in places}, with_gpus=True)
    runs = node.state.runs.active()
    leases = {lease["gpu"]: lease for lease in [*node.leases.foreign(), *node.leases.of(runs)]}
    reports = []
    for place in places:
        site, survey = site_of(place), scouted.surveys[site_of(place)]
        report: dict[str, Any] = {
            "running": sum(is_underway(run) and site_of(place_of(run)) == site for run in runs),
            "queued": sum(is_waiting(run) and site in map(site_of, run["places"]) for run in runs),
        }
        if isinstance(survey, OrchestratorError):
            report.update(
                state="stopped" if "is stopped" in survey.message else "unreachable", problem=str(survey)
            )
        else:
            report.update(
                state="up", problem=survey["gpu_problem"], cpus=survey["cpus"], disk_free=survey["disk_free"]
            )
            report["gpus"] = [
                {**gpu, **_user(leases.get(gpu["uuid"]), scouted.strangers.get(gpu["uuid"]))}
                for gpu in survey["gpus"]
            ]
        reports.append(report)
    return reports
