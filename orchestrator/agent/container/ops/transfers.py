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
from orchestrator.protocol.errors import UsageError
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
def locate(
    agent: ContainerAgent,
    place: Place,
    path: str,
    name: str,
    is_folder: bool,
    origin: str,
    listed: list[Item],
    force: bool,
) -> dict[str, object]:
    """Where the file or folder `name` goes when it is pushed to `path`, and a survey of `listed` there.

    A path that starts with the name of a link is where jobs see that.
    """
    first, _, rest = path.partition("/")
    actual = os.path.realpath(environment.from_home(f"{place['links'].get(first, first)}/{rest}"))
    inside = path.endswith("/") or (os.path.isdir(actual) and not is_folder)
    if os.path.exists(actual) and not os.path.isdir(actual) and (is_folder or inside):
        raise UsageError(f"{path} is a file on the target.", "Choose a folder.")
    actual = os.path.normpath(os.path.join(actual, name) if inside else actual)
    root, renamed = (actual, "") if is_folder else os.path.split(actual)
    listed = [{**item, "path": renamed or item["path"]} for item in listed]
    standings = survey(agent, place, Destination(root=root, origin=origin), listed, force).result
    return {"root": root, "renamed": renamed, "standings": standings}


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
