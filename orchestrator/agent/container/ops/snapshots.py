"""Receiving and reading snapshots."""

from __future__ import annotations

from typing import TYPE_CHECKING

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
