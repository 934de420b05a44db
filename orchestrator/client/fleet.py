"""`targets`: what each target has, and who holds each GPU."""

from __future__ import annotations

from typing import Literal, TypedDict

from orchestrator.client.glimpses import Glimpses
from orchestrator.config import inventory as inventories
from orchestrator.config.inventory import LOCAL, Target
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.records import Gpu


class GpuReport(Gpu):
    run: str | None  # the run that holds its lease
    owner: str | None
    stranger: str | None  # what else is using it


class TargetReport(TypedDict):
    name: str
    node: str
    vmid: int | None
    default: bool
    groups: list[str]
    state: Literal["up", "stopped", "unreachable"]
    problem: str | None
    gpus: list[GpuReport]
    cpus: int | None
    disk_free: int | None
    running: int
    queued: int


class Fleet(Glimpses):
    def targets(
        self, target: str | None = None, *, node: str | None = None, polling: bool = False
    ) -> list[TargetReport]:
        """Every target, or those of one group or node.

        With `polling`, a container known to be down is not tried again, and a node that is down raises.
        """
        inventory = self.inventory
        chosen = (
            self._targets(target)
            if target or not inventory["targets"]
            else list(inventory["targets"].values())
        )
        if (
            not target
            and LOCAL in (inventory["default"], node)
            and LOCAL not in inventory["targets"]
            and inventory["targets"]
        ):
            chosen += inventories.select(inventory, LOCAL)
        by_node: dict[str, list[Target]] = {}
        for found in chosen:
            # Two names for one login are one node.
            if node is None or inventory["nodes"][node] == inventory["nodes"][found["node"]]:
                by_node.setdefault(found["node"], []).append(found)
        reports = []
        for name, reply in self._across(
            list(by_node),
            lambda name: self._ask_node(
                name, "fleet.targets", places=[t["place"] for t in by_node[name]], insist=not polling
            ),
        ):
            if polling and isinstance(reply, OrchestratorError):
                raise reply
            for index, found in enumerate(by_node[name]):
                report = TargetReport(
                    name=found["place"]["target"],
                    node=name,
                    vmid=found["place"]["vmid"],
                    default=inventory["default"] in (found["place"]["target"], *found["groups"]),
                    groups=found["groups"],
                    state="unreachable",
                    problem=str(reply) if isinstance(reply, OrchestratorError) else None,
                    gpus=[],
                    cpus=None,
                    disk_free=None,
                    running=0,
                    queued=0,
                )
                if not isinstance(reply, OrchestratorError):
                    report.update(reply.result[index])
                reports.append(report)
        return reports
