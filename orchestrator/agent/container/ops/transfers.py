"""The container's end of `pull` and `push`."""

from __future__ import annotations

import json
import os
import zlib
from typing import TYPE_CHECKING

from orchestrator.agent.container import environment
from orchestrator.agent.container.outputs import Outputs, being_written
from orchestrator.protocol.copying import sending
from orchestrator.protocol.copying.items import Arrival, Item, Piece
from orchestrator.protocol.copying.receiving import Destination, Receiver
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.records import Place
from orchestrator.protocol.server import operation

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent


@operation
def outputs(agent: ContainerAgent, place: Place, run: str, pattern: str | None) -> Reply:
    """The payload lists the items, as compressed JSON."""
    made = Outputs(agent.store(place), agent.folder(place, run))
    listed = sending.within_limits(made.select(pattern))
    # After the listing: a writer that has finished since then has changed the file's stamp.
    writing = being_written(made.root) if made.live else set()
    files = [item for item in listed if item["kind"] == "file"] if writing else []
    busy = [item["path"] for item in files if os.path.realpath(f"{made.root}/{item['source']}") in writing]
    summary = {"root": made.root, "holder": made.holder.id, "busy": busy}
    return Reply(summary, zlib.compress(json.dumps(listed).encode(), 1))


@operation
def read(agent: ContainerAgent, place: Place, root: str, pieces: list[Piece]) -> Reply:
    return sending.read(root, pieces)


@operation
def compare(
    agent: ContainerAgent, place: Place, root: str, files: list[Item], hashes: list[list[str]]
) -> Reply:
    return sending.compare(root, files, hashes)


@operation
def locate(agent: ContainerAgent, place: Place, path: str) -> dict[str, object]:
    """Where a destination really is. One that starts with the name of a link is where jobs see that."""
    first, _, rest = path.partition("/")
    actual = os.path.realpath(environment.from_home(f"{place['links'].get(first, first)}/{rest}"))
    return {"path": actual, "is_folder": os.path.isdir(actual), "exists": os.path.exists(actual)}


@operation
def survey(agent: ContainerAgent, place: Place, to: Destination, listed: list[Item], force: bool) -> Reply:
    return Receiver(agent.home, to).survey(listed, force)


@operation
def write(
    agent: ContainerAgent,
    place: Place,
    to: Destination,
    pieces: list[Piece],
    sent: list[bool],
    arrivals: list[Arrival],
    payload: bytes = b"",
) -> Reply:
    return Receiver(agent.home, to).write(pieces, sent, arrivals, payload)
