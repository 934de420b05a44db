"""What `init` and `targets stop` need to know from inside."""

from __future__ import annotations

import glob
import os
import sys
from typing import TYPE_CHECKING

from orchestrator.agent.container import env_sync, environment, processes
from orchestrator.agent.container.ops import machine
from orchestrator.protocol.discoveries import Contents, PythonEnvironment
from orchestrator.protocol.records import Place
from orchestrator.protocol.server import operation

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent

# Not /mnt, where a data set or a dead network share would hold the search up.
_VENV_PARENTS = ("~", "~/*", "~/.virtualenvs", "~/.venvs", "~/.pyenv/versions", "/", "/opt", "/opt/*", "/srv",
                 "/srv/*", "/workspace", "/workspace/*", "/home/*", "/home/*/*")  # fmt: skip


def _venvs() -> list[str]:
    found: dict[str, str] = {}
    for parent in _VENV_PARENTS:
        for name in ("*", ".venv*", ".env"):
            for marker in sorted(glob.glob(os.path.join(os.path.expanduser(parent), name, "pyvenv.cfg"))):
                folder = os.path.dirname(marker)
                if os.path.exists(f"{folder}/bin/python"):
                    found.setdefault(os.path.realpath(folder), folder)
    return list(found.values())


def _torch_version(*prefixes: str) -> str | None:
    versions = (name.split("-")[1] for prefix in prefixes for name in env_sync.installed(prefix, "torch"))
    return next(versions, None)


@operation
def contents(agent: ContainerAgent, place: Place) -> Contents:
    survey = machine.survey(agent, place)
    found = [PythonEnvironment(kind="venv", name=folder, torch=_torch_version(folder)) for folder in _venvs()]
    found += [
        PythonEnvironment(kind="conda", name=name, torch=_torch_version(prefix))
        for name, prefix in environment.conda_environments().items()
    ]
    return Contents(
        gpus=[gpu["name"] for gpu in survey["gpus"]],
        gpu_problem=survey["gpu_problem"],
        environments=found,
        system_torch=_torch_version(os.path.expanduser("~/.local"), "/usr/local", sys.prefix),
    )


@operation
def live_runs(agent: ContainerAgent, place: Place) -> list[str]:
    """The runs that have processes here, whichever login's queue they came from."""
    return sorted(processes.by_run())
