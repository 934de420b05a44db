"""What the container has to offer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from orchestrator.agent import nvidia
from orchestrator.agent.container import environment, resources
from orchestrator.agent.container.pins import Pins
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.records import Gpu, Place, Survey
from orchestrator.protocol.server import operation

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent


@operation
def survey(agent: ContainerAgent, place: Place, with_gpus: bool = True) -> Survey:
    gpus: list[Gpu] = []
    problem = None
    try:
        gpus = nvidia.gpus() if with_gpus else []
    except OrchestratorError as error:
        problem = error.message
    free, low = resources.disk(agent.runs_dir(place))
    return Survey(gpus=gpus, gpu_problem=problem, cpus=resources.cpus(), disk_free=free, disk_low=low)


@operation
def admit(agent: ContainerAgent, place: Place, with_gpus: bool, queue: str, snapshots: list[str]) -> Survey:
    """A survey for a run about to be queued, whose environment must exist and whose code must stay."""
    agent.warm_up()
    environment.prefix_of(place)
    Pins(agent.store(place), queue).add(snapshots)
    return survey(agent, place, with_gpus)
