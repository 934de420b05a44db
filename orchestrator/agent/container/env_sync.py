"""Brings a venv in line with a recipe, and remembers that it did."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import json
import os
import shlex
import shutil

from orchestrator.agent.container import workspace
from orchestrator.agent.container.store import Store
from orchestrator.protocol import trees
from orchestrator.protocol.errors import OrchestratorError, UsageError
from orchestrator.protocol.files import acquire, locked, names_in, read_json, remove, write_json
from orchestrator.protocol.recipes import Recipe
from orchestrator.protocol.records import SCHEMA

_STAMP = "orchestrator-sync.json"


def installed(prefix: str, package: str = "*") -> list[str]:
    """Names such as torch-2.11.0, read without starting Python."""
    pattern = f"{glob.escape(prefix)}/lib/python3*/*-packages/{package}-[0-9]*.dist-info"
    return sorted({os.path.basename(path).removesuffix(".dist-info") for path in glob.glob(pattern)})


def _entry(store: Store, snapshot: str, path: str) -> trees.Entry:
    entry = workspace.entry_at(store, snapshot, path)
    if entry is None:
        raise UsageError(
            f"The dependencies name {path}, which is not in the snapshot.",
            f"Check the path. If git ignores it, add `!{path}` to .orchignore.",
        )
    return entry


def fingerprint(store: Store, snapshot: str, recipe: Recipe) -> str:
    local = [_entry(store, snapshot, path) for path in recipe["local_paths"]]
    return trees.digest(json.dumps([recipe, local], sort_keys=True).encode())


def _stamp(prefix: str, wanted: str) -> dict[str, object]:
    return {"schema": SCHEMA, "recipe": wanted, "installed": installed(prefix)}


def is_current(prefix: str, wanted: str) -> bool:
    """Someone's `pip uninstall` since the last time is a change too."""
    has_python = os.path.exists(f"{prefix}/bin/python")
    return has_python and read_json(f"{prefix}/{_STAMP}") == _stamp(prefix, wanted)


def mark_current(prefix: str, wanted: str) -> None:
    write_json(f"{prefix}/{_STAMP}", _stamp(prefix, wanted), mode=0o644)


def take(prefix: str, target: str, holds: contextlib.ExitStack) -> None:
    """Locks the environment against runs, which wait at their start until it is let go."""
    contents = names_in(prefix)
    if contents and "pyvenv.cfg" not in contents and "conda-meta" not in contents:
        raise UsageError(
            f"{prefix} on {target} holds files, and is not a venv.", "Set `venv` to a new or empty folder."
        )
    if os.path.exists(f"{prefix}/conda-meta") and not os.path.exists(f"{prefix}/bin/python"):
        raise UsageError(f"The conda environment {prefix} has no Python.", "There: conda install python")
    os.makedirs(prefix, exist_ok=True)
    try:
        holds.callback(os.close, acquire(prefix, fcntl.LOCK_EX | fcntl.LOCK_NB))
    except BlockingIOError:
        with contextlib.suppress(BlockingIOError), locked(prefix, fcntl.LOCK_SH | fcntl.LOCK_NB):
            raise OrchestratorError(
                f"A run is using {prefix} on {target}, so it was left as it is.",
                "Wait for it (`orchestrator ps`), or build another with --venv DIR and run with that.",
            ) from None
        raise OrchestratorError(
            f"Another `env sync` is at work on {prefix} on {target}.", "Try again when it is done."
        ) from None
    remove(f"{prefix}/{_STAMP}")


def lay_over(recipe: Recipe, root: str) -> None:
    for name, text in recipe["texts"].items():
        path = os.path.join(root, name)
        if not f"{os.path.realpath(os.path.dirname(path))}/".startswith(f"{os.path.realpath(root)}/"):
            raise UsageError(
                f"{name} lies behind a link that leaves the project.", "Move it into the project."
            )
        os.makedirs(os.path.dirname(path), exist_ok=True)
        remove(path)
        with open(path, "w") as file:
            file.write(text)


def script(recipe: Recipe, prefix: str, root: str, search_path: str) -> str:
    """Shell commands to run in the source's folder. They add and upgrade, and remove nothing."""
    python, steps = f"{prefix}/bin/python", []
    folders = [f"{prefix}/bin", search_path, *map(os.path.expanduser, ("~/.local/bin", "~/.cargo/bin"))]
    uv = shutil.which("uv", path=":".join(folders))
    by_uv = recipe["requirements"] is None
    if not os.path.exists(python):
        # uv also picks the Python that the project asks for.
        steps.append(
            [uv, "venv", "--allow-existing", prefix] if uv and by_uv else ["python3", "-m", "venv", prefix]
        )
    elif not (installed(prefix, "pip") or uv):
        steps.append([python, "-m", "ensurepip"])
    pip = [python, "-m", "pip", "install", "--disable-pip-version-check", "--no-input"]
    if recipe["requirements"]:
        made_by_uv = os.path.exists(python) and not installed(prefix, "pip")
        installer = [uv, "pip", "install", "--python", python] if uv and made_by_uv else pip
        steps.append([*installer, "-r", os.path.join(root, recipe["requirements"])])
    else:
        if not uv:
            steps.append([*pip, "uv"])
        # Given --python, uv refuses a venv of the wrong version, which it would otherwise delete.
        options = ["--locked", "--inexact", "--no-install-project", "--no-editable", "--python", python]
        extras = [f"--extra={extra}" for extra in recipe["extras"]]
        steps.append(
            ["env", f"UV_PROJECT_ENVIRONMENT={prefix}", uv or f"{prefix}/bin/uv", "sync", *options, *extras]
        )
    return " && ".join(map(shlex.join, steps))
