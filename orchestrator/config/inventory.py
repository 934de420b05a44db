"""Finds the inventory and gives it as typed values.

Parsing is cached: importing YAML costs more than a launch.
"""

from __future__ import annotations

import contextlib
import os
from typing import TypedDict

from orchestrator.protocol.batches import Webhook
from orchestrator.protocol.endpoints import Endpoint, endpoint
from orchestrator.protocol.errors import UsageError
from orchestrator.protocol.files import read_json, write_json
from orchestrator.protocol.records import Place
from orchestrator.protocol.trees import digest

LOCAL = "local"
FILE_NAME = "inventory.yaml"
DEFAULT_SNAPSHOT_MB = 1000


class Target(TypedDict):
    node: str
    place: Place
    groups: list[str]


class Inventory(TypedDict):
    path: str | None
    default: str | None
    nodes: dict[str, Endpoint]
    targets: dict[str, Target]  # as listed; `local` exists even when it is not
    notify: Webhook | None
    max_snapshot_mb: int


def bare_target(name: str, node: str) -> Target:
    place = Place(target=name, vmid=None, runs_dir=None, venv=None, conda=None, env={}, links={}, gpus=None)
    return Target(node=node, place=place, groups=[])


def with_venv(target: Target, venv: str | None) -> Target:
    return {**target, "place": {**target["place"], "venv": venv, "conda": None}} if venv else target


def empty(path: str | None) -> Inventory:
    return Inventory(
        path=path,
        default=None,
        nodes={LOCAL: endpoint(None)},
        targets={},
        notify=None,
        max_snapshot_mb=DEFAULT_SNAPSHOT_MB,
    )


def user_file() -> str:
    import platformdirs

    return os.path.join(platformdirs.user_config_dir("pct-orchestrator"), FILE_NAME)


def find(explicit: str | None, cwd: str) -> str | None:
    if chosen := explicit or os.environ.get("ORCHESTRATOR_INVENTORY"):
        return os.path.join(cwd, os.path.expanduser(chosen))
    while not os.path.isfile(path := os.path.join(cwd, FILE_NAME)):
        if os.path.dirname(cwd) == cwd:
            return user_file() if os.path.isfile(user_file()) else None
        cwd = os.path.dirname(cwd)
    return path


def load(path: str | None, cache_folder: str, version: str) -> Inventory:
    if path is None:
        return empty(None)
    key, cache_file = None, f"{cache_folder}/inventory-{digest(os.fsencode(path))}.json"
    with contextlib.suppress(OSError), open(path, "rb") as file:
        key = [version, os.path.expanduser("~"), digest(file.read(2 << 20))]
    cached = read_json(cache_file)
    if key and isinstance(cached, dict) and cached.get("key") == key:
        inventory: Inventory = cached["inventory"]
        return inventory
    from orchestrator.config import document, inventory_file

    data = document.read_file(path)
    inventory = inventory_file.parse(data, path)
    with contextlib.suppress(OSError):
        os.makedirs(cache_folder, exist_ok=True)
        write_json(
            cache_file,
            {"key": [version, os.path.expanduser("~"), digest(data)], "inventory": inventory},
            durable=False,
        )
    return inventory


def select(inventory: Inventory, name: str | None) -> list[Target]:
    """The target of that name, the members of that group, or the default."""
    targets = {LOCAL: bare_target(LOCAL, LOCAL), **inventory["targets"]}
    name = name or inventory["default"]
    if name is None:
        if len(inventory["targets"]) > 1:
            raise UsageError(
                f"{inventory['path']} has several targets and no `default`.",
                f"Add one, or choose with -t: {', '.join(inventory['targets'])}.",
            )
        name = next(iter(inventory["targets"]), LOCAL)
    if name in targets:
        return [targets[name]]
    if members := [target for target in targets.values() if name in target["groups"]]:
        return members
    from orchestrator.config.document import likely

    known = [*targets, *sorted({group for target in targets.values() for group in target["groups"]})]
    raise UsageError(f"There is no target or group {name!r}.", likely(name, known))
