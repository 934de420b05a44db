"""Searching the sources installed in the target's environment."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from orchestrator.protocol.records import Place
from orchestrator.protocol.server import operation

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent


@operation
def grep(agent: ContainerAgent, place: Place, ambient: dict[str, str] | None, **query: Any) -> Any:
    return agent.sources(place, ambient).grep(**query)


@operation
def show(agent: ContainerAgent, place: Place, ambient: dict[str, str] | None, **query: Any) -> Any:
    return agent.sources(place, ambient).show(**query)


@operation
def locate(agent: ContainerAgent, place: Place, ambient: dict[str, str] | None, **query: Any) -> Any:
    return agent.sources(place, ambient).locate(**query)


@operation
def explain(agent: ContainerAgent, place: Place, ambient: dict[str, str] | None, **query: Any) -> Any:
    return agent.sources(place, ambient).explain(**query)
