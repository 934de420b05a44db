"""Starting, watching and ending runs. Each operation can be repeated safely."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import TYPE_CHECKING

from orchestrator.agent.container import metrics, processes
from orchestrator.agent.container.folder import CANCEL, RunFolder, is_final
from orchestrator.agent.watcher import APPEARED, wait_until
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.files import write_json
from orchestrator.protocol.parallel import in_background
from orchestrator.protocol.records import Order, Place, Sighting, Status
from orchestrator.protocol.server import operation

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent

_CLAIM_SECONDS = 2.0
_FORKS = 10


def sighting(folder: RunFolder, status: Status | None) -> Sighting:
    try:
        return Sighting(status=status, latest=metrics.latest(folder, folder.order()["job"]["metric_pattern"]))
    except OrchestratorError:
        return Sighting(status=status, latest={})


@operation
def launch(
    agent: ContainerAgent, order: Order, secrets: dict[str, str], ambient: dict[str, str] | None
) -> Sighting:
    folder = agent.folder(order["place"], order["id"])
    if not folder.is_claimed():
        folder.create(order)
        # A nursery that dies takes the request with it. Asking again is safe, since one claim wins.
        for _ in range(_FORKS):
            with contextlib.suppress(BrokenPipeError):
                agent.fork(
                    "supervise", runs_dir=folder.runs_dir, order=order, secrets=secrets, ambient=ambient
                )
            if wait_until(folder.is_claimed, bool, [(folder.path, APPEARED)], _CLAIM_SECONDS):
                break
        else:
            raise OrchestratorError(
                "No supervisor could be started.", "`orchestrator doctor` checks the target."
            )
        in_background(lambda: _after_launch(agent, folder, order, ambient), delay=0.1)
    return sighting(folder, folder.look())


def _after_launch(
    agent: ContainerAgent, folder: RunFolder, order: Order, ambient: dict[str, str] | None
) -> None:
    with contextlib.suppress(OSError, OrchestratorError):
        agent.fork(
            "make-spare",
            runs_dir=folder.runs_dir,
            project=order["project"],
            snapshot=order["job"]["snapshot"],
        )
        write_json(
            folder.packages_file, agent.sources(order["place"], ambient).package_versions(), durable=False
        )


@operation
def watch(agent: ContainerAgent, place: Place, run: str, seen: Status | None, wait: float) -> Sighting:
    """Waits until the run's status is not the one `seen`."""
    folder = agent.folder(place, run)
    return sighting(
        folder, wait_until(folder.look, lambda status: status != seen, folder.status_watches(), wait)
    )


@operation
def stop(agent: ContainerAgent, place: Place, run: str, reason: str, grace: float) -> Sighting:
    folder = agent.folder(place, run)
    os.makedirs(folder.path, exist_ok=True)
    if not folder.claim(CANCEL):
        status = folder.look()
        if status and status["orphans"]:
            _end_orphans(run, grace)
        # The claim is made a moment before the supervisor listens.
        deadline = time.monotonic() + 2
        while status and not is_final(status) and time.monotonic() < deadline:
            folder.tell_supervisor(reason, grace)
            status = wait_until(
                folder.look, lambda now: now and now["stop_reason"], folder.status_watches(), 0.1
            )
            if status and status["stop_reason"]:
                break
    return sighting(folder, folder.look())


def _end_orphans(run: str, grace: float) -> None:
    for process in processes.of_run(run):
        processes.send(process.pid, signal.SIGTERM)
    deadline = time.monotonic() + grace
    while (left := processes.of_run(run)) and time.monotonic() < deadline + 5:
        if time.monotonic() >= deadline:
            for process in left:
                processes.send(process.pid, signal.SIGKILL)
        time.sleep(0.05)
