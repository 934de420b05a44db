"""Run ML experiments in Proxmox GPU containers as if they were local. Start with `Client`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.client import Client
    from orchestrator.client.reporter import Reporter
    from orchestrator.client.submissions import LaunchUnknown
    from orchestrator.client.sweep_reports import Playbook, Sweep
    from orchestrator.client.transfers import TransferIncomplete
    from orchestrator.protocol.errors import NotFound, OrchestratorError, Unreachable, UsageError
    from orchestrator.protocol.views import Run

__all__ = [
    "Client",
    "LaunchUnknown",
    "NotFound",
    "OrchestratorError",
    "Playbook",
    "Reporter",
    "Run",
    "Sweep",
    "TransferIncomplete",
    "Unreachable",
    "UsageError",
]
_MODULES = (
    "client",
    "client.reporter",
    "client.submissions",
    "client.sweep_reports",
    "client.transfers",
    "protocol.errors",
    "protocol.views",
)


def __getattr__(name: str) -> Any:
    """On first use, so that the link and the agents, which import this package too, stay small."""
    for module in _MODULES if name in __all__ else ():
        if found := getattr(importlib.import_module(f"orchestrator.{module}"), name, None):
            return found
    raise AttributeError(f"module 'orchestrator' has no attribute {name!r}")
