"""Explaining a run, where its log and its environment are."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import signal
from typing import TYPE_CHECKING, Any

from orchestrator.agent import nvidia
from orchestrator.agent.container import autopsy, environment, resources
from orchestrator.agent.container import stacks as live_stacks
from orchestrator.agent.container.folder import RunFolder, is_alive
from orchestrator.protocol.errors import NotFound, OrchestratorError
from orchestrator.protocol.files import read_json
from orchestrator.protocol.records import Place, Status, Verdict
from orchestrator.protocol.server import operation
from orchestrator.protocol.units import format_size

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent


def _status(folder: RunFolder) -> Status:
    folder.order()
    if (status := folder.look()) is None:
        raise NotFound(f"Run {folder.id} has not started.")
    return status


def _search_path(place: Place, ambient: dict[str, str] | None) -> str:
    with contextlib.suppress(OrchestratorError):
        return environment.variables(place, ambient)["PATH"]
    return os.defpath


def _facts(folder: RunFolder, status: Status, packages: dict[str, str]) -> dict[str, str]:
    placement, facts = folder.order()["placement"], {}
    if status["exit_code"] is not None:
        facts["exit status"] = str(status["exit_code"])
    with contextlib.suppress(ValueError):
        facts["signal"] = signal.Signals(status["signal"] or 0).name
    if status["stop_reason"]:
        facts["stopped"] = status["stop_reason"]
    if status["exit_code"]:
        facts["OOM kills"] = (
            "the container had one during the run" if status["oom_killed"] else "none during the run"
        )
    facts["disk now"] = f"{format_size(resources.disk(folder.path)[0])} free in {folder.runs_dir}"
    with contextlib.suppress(OSError):
        shared = shutil.disk_usage("/dev/shm")
        facts["/dev/shm now"] = f"{format_size(shared.free)} free of {format_size(shared.total)}"
    try:
        for gpu in nvidia.gpus() if placement["gpus"] else []:
            if gpu["uuid"] in placement["gpus"]:
                memory = f"{gpu['memory_used'] or 0:.0f} of {gpu['memory_total'] or 0:.0f} MiB in use"
                facts[f"GPU {gpu['index']} now"] = (
                    f"{gpu['name']}, {memory}, {gpu['utilization'] or 0:.0f}% busy"
                )
    except OrchestratorError as error:
        facts["GPUs now"] = error.message
    cuda = next(
        (version for name, version in packages.items() if name.startswith("nvidia-cuda-runtime")), None
    )
    versions = {"torch": packages.get("torch"), "CUDA": cuda, "driver": placement["driver"]}
    return {**facts, **{name: version for name, version in versions.items() if version}}


@operation
def verdict(agent: ContainerAgent, place: Place, run: str) -> Verdict:
    folder = agent.folder(place, run)
    found = autopsy.examine(folder, _status(folder))
    return Verdict(
        kind=found.kind, exception=found.exception, message=found.message, fingerprint=found.fingerprint
    )


@operation
def inspect(agent: ContainerAgent, place: Place, run: str, ambient: dict[str, str] | None) -> dict[str, Any]:
    folder = agent.folder(place, run)
    status = _status(folder)
    finding = autopsy.examine(folder, status, _search_path(place, ambient))
    report: dict[str, Any] = {
        **dataclasses.asdict(finding),
        "raise_site": None,
        "passed_on_by": None,
        "compiled": [],
    }
    packages = read_json(folder.packages_file)
    with contextlib.suppress(OrchestratorError):  # the environment may be gone; the finding stands
        sources = agent.sources(place, ambient)
        packages = packages or sources.package_versions()
        if finding.frames and finding.exception:
            report.update(sources.explain(finding.message or "", report["frames"]))
    return {
        **report,
        "own_code": autopsy.own_code(folder, finding),
        "facts": _facts(folder, status, packages or {}),
    }


@operation
def stacks(agent: ContainerAgent, place: Place, run: str, ambient: dict[str, str] | None) -> dict[str, Any]:
    folder = agent.folder(place, run)
    status = _status(folder)
    live = is_alive(status)
    text = live_stacks.capture(folder, _search_path(place, ambient)) if live else autopsy.saved_stacks(folder)
    if not text:
        problem = "has no Python process" if live else "has ended, and no stacks were saved"
        raise NotFound(f"Run {run} {problem}.", f"`orchestrator why {run}` reads its log.")
    return {
        "text": text,
        "saved": not live,
        "finding": dataclasses.asdict(autopsy.judge_stacks(folder, text)),
    }
