"""Receiving and reading snapshots."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from orchestrator.protocol import trees
from orchestrator.protocol.errors import SnapshotIncomplete
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.records import Place
from orchestrator.protocol.server import operation

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent

_BATCH_BYTES = 4 << 20


@operation
def missing(agent: ContainerAgent, place: Place, names: list[str]) -> list[str]:
    agent.warm_up()  # a launch is likely to follow
    return agent.store(place).missing(names)


@operation
def put(
    agent: ContainerAgent,
    place: Place,
    sizes: list[int],
    compressed: bool,
    commit: list[list[str]],
    payload: bytes = b"",
) -> list[str]:
    """Stores objects and names the new ones. Then checks each snapshot in `commit`, given with its base."""
    store = agent.store(place)
    added = store.add(sizes, payload, compressed)
    for snapshot, base in commit:
        store.commit(snapshot, base)
    return added


@operation
def get(agent: ContainerAgent, place: Place, names: list[str]) -> Reply:
    """The first few of these objects, end to end, and their sizes."""
    store, size = agent.store(place), 0
    objects: list[bytes] = []
    while len(objects) < len(names) and size < _BATCH_BYTES:
        objects.append(store.load(names[len(objects)]))
        size += len(objects[-1])
    return Reply([len(data) for data in objects], b"".join(objects))


@operation
def between(agent: ContainerAgent, place: Place, old: str | None, new: str, largest: int) -> Reply:
    """As `get`, for the folders that differ and the changed files up to a size. It may leave some out."""
    store, size = agent.store(place), 0
    objects: dict[str, bytes] = {}

    def load(name: str) -> bytes:
        nonlocal size
        objects[name] = store.load(name)
        size += len(objects[name])
        return objects[name]

    with contextlib.suppress(SnapshotIncomplete):
        for change in trees.changes(load, old, new):
            if size >= _BATCH_BYTES:
                break
            for entry in (change.old, change.new):
                for name in entry.objects() if entry and 0 < entry.size <= largest else ():
                    load(name)
    return Reply([len(data) for data in objects.values()], b"".join(objects.values()))
