"""Adaptive search, by the Optuna of the target's environment."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from orchestrator.agent.container import environment
from orchestrator.agent.container.scripts import run_script
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.records import Place
from orchestrator.protocol.server import operation
from orchestrator.protocol.views import MASK

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent


@operation
def consult(
    agent: ContainerAgent,
    place: Place,
    question: dict[str, Any],
    secrets: dict[str, str],
    ambient: dict[str, str] | None,
) -> Any:
    try:
        return run_script(
            "study", place, {**environment.variables(place, ambient), **secrets}, question, timeout=300
        )
    except OrchestratorError as error:
        message = error.message
        for value in filter(None, secrets.values()):  # this text ends up in the sweep's record
            message = message.replace(value, MASK)
        raise OrchestratorError(message, error.hint) from None
