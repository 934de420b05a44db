"""The variables and Python environment that a command gets. No profile is read on the way here."""

from __future__ import annotations

import contextlib
import glob
import os
import pwd
import re
import shutil
from collections.abc import Mapping

from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.records import Place

_CONDA_HOMES = (
    "~/miniconda3",
    "~/miniforge3",
    "~/anaconda3",
    "~/mambaforge",
    "~/micromamba",
    "~/.conda",
    "/opt/*conda*",
    "/opt/miniforge3",
    "~/.local/share/mamba",
)
_SOURCE_THEN_RUN = 'for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$script"; done; exec "$@"'


def conda_environments() -> dict[str, str]:
    """Each environment's folder, by name."""
    prefixes = []
    for pattern in _CONDA_HOMES:
        for home in glob.glob(os.path.expanduser(pattern)):
            prefixes += [home, *sorted(glob.glob(f"{glob.escape(home)}/envs/*"))]
    with (
        contextlib.suppress(FileNotFoundError),
        open(os.path.expanduser("~/.conda/environments.txt")) as file,
    ):
        prefixes += file.read().splitlines()
    found: dict[str, str] = {}
    for prefix in prefixes:
        if os.path.isdir(f"{prefix}/conda-meta"):
            name = "base" if os.path.isdir(f"{prefix}/condabin") else os.path.basename(prefix)
            found.setdefault(name, prefix)
    return found


def from_home(path: str) -> str:
    return os.path.join(os.path.expanduser("~"), os.path.expanduser(path))


def prefix_of(place: Place) -> str | None:
    """The folder of the target's venv or conda environment, which must exist."""
    if place["venv"]:
        prefix = from_home(place["venv"])
        if not os.path.exists(f"{prefix}/bin/python"):
            raise OrchestratorError(
                f"There is no venv at {prefix} on {place['target']}.",
                "Correct `venv` in the inventory, or build it with `orchestrator env sync`.",
            )
        return prefix
    if place["conda"]:
        known = conda_environments()
        prefix = known.get(place["conda"], from_home(place["conda"]))
        if not os.path.isdir(f"{prefix}/conda-meta"):
            raise OrchestratorError(
                f"There is no conda environment {place['conda']} on {place['target']}.",
                "Set `conda` in the inventory to its folder, or to one of: "
                f"{', '.join(known) or '(none found)'}.",
            )
        return prefix
    return None


def variables(place: Place, ambient: Mapping[str, str] | None = None) -> dict[str, str]:
    """`ambient` is the user's own environment, which a command on `local` starts from."""
    env = dict(ambient or {name: value for name, value in os.environ.items() if not name.startswith("SSH_")})
    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(os.getuid())
        env = {
            "HOME": user.pw_dir,
            "USER": user.pw_name,
            "LOGNAME": user.pw_name,
            "SHELL": user.pw_shell,
            **env,
        }
    env.setdefault("LANG", "C.UTF-8")
    env.setdefault("PATH", os.defpath)
    if os.path.isdir("/usr/local/cuda/bin"):
        env["PATH"] += ":/usr/local/cuda/bin"
    for name, value in place["env"].items():
        # Only a variable's own name is expanded, for `PATH: /opt/bin:$PATH`. All else stays text.
        env[name] = env.get(name, "").join(re.split(rf"\${name}\b|\$\{{{name}\}}", value))
    if prefix := prefix_of(place):
        env["VIRTUAL_ENV" if place["venv"] else "CONDA_PREFIX"] = prefix
        env["PATH"] = f"{prefix}/bin:{env['PATH']}"
    return env


def activated(place: Place, env: Mapping[str, str], command: list[str]) -> list[str]:
    """Conda packages such as CUDA set their variables in scripts, which only a shell can read."""
    if place["conda"] and glob.glob(f"{glob.escape(env['CONDA_PREFIX'])}/etc/conda/activate.d/*.sh"):
        return ["bash", "-c", _SOURCE_THEN_RUN, "bash", *command]
    return command


def python_of(place: Place, env: Mapping[str, str]) -> str:
    python = shutil.which("python3", path=env["PATH"])
    if python is None:
        raise OrchestratorError(
            f"{place['target']} has no python3 on its PATH.", "Set `venv` in the inventory."
        )
    return python


def failure_to_start(error: OSError, program: str, target: str) -> tuple[int, str]:
    """The status that a shell would give, and what to do about it."""
    if not isinstance(error, FileNotFoundError):
        return 126, f"Cannot run {program}: {error.strerror}. It needs a run bit (`chmod +x`) and a #! line."
    if "/" in program:
        return 127, (
            f"Cannot run {program}: either it is not in the snapshot (see `orchestrator deploy --dry-run`), "
            "or the interpreter in its #! line is missing, as with Windows line ends."
        )
    if program == "python":
        advice = "Use python3, or set `venv` in the inventory."
    else:
        advice = "Install it there, or set `venv` in the inventory. For shell syntax, use: sh -c '...'"
    return 127, f"Command not found on {target}: {program}. {advice}"
