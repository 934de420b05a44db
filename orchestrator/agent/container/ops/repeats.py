"""What `rerun` and `diff` ask about an earlier run."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from orchestrator.agent.container import workspace
from orchestrator.agent.watcher import APPEARED, wait_until
from orchestrator.protocol.errors import NotFound
from orchestrator.protocol.files import read_json
from orchestrator.protocol.records import Place
from orchestrator.protocol.server import operation

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent

_LISTING_SECONDS = 20.0  # packages are listed in the background, just after a launch


@operation
def holder(agent: ContainerAgent, place: Place, run: str) -> str:
    """The run that has this one's working folder, which must be free to take over."""
    return workspace.idle_holder_of(agent.folder(place, run)).id


@operation
def packages(agent: ContainerAgent, place: Place, run: str) -> object:
    folder = agent.folder(place, run)
    folder.order()
    wait = max(0.0, os.stat(folder.order_file).st_mtime + _LISTING_SECONDS - time.time())
    found = wait_until(
        lambda: read_json(folder.packages_file),
        lambda versions: versions is not None,
        [(folder.path, APPEARED)],
        min(wait, _LISTING_SECONDS),
    )
    if found is None:
        raise NotFound(f"The packages of run {run} were not recorded.")
    return found
