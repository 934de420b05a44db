"""The two directions of a copy: what is listed, and which end is here."""

from __future__ import annotations

import functools
import json
import os
import zlib
from collections.abc import Callable
from typing import NamedTuple, TypedDict

from orchestrator.client.results.container import Container
from orchestrator.client.results.copier import End
from orchestrator.protocol.copying import items, sending
from orchestrator.protocol.copying.items import Item
from orchestrator.protocol.copying.receiving import Destination, Receiver
from orchestrator.protocol.errors import UsageError
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.shapes import Malformed, conform

_MAX_LISTING_BYTES = 128 << 20


class Listing(NamedTuple):
    source: End
    items: list[Item]
    busy: set[str]


class Route(NamedTuple):
    to: Destination
    sink: End
    list: Callable[[], Listing]


class _Outputs(TypedDict):
    root: str
    holder: str
    busy: list[str]


class _Location(TypedDict):
    path: str
    is_folder: bool
    exists: bool


def _there(container: Container, **shared: object) -> End:
    return lambda step, questions: container.ask_each(f"transfers.{step}", questions, **shared)


def _here(**steps: Callable[..., Reply]) -> End:
    return lambda step, questions: (
        steps[step](**args, payload=payload) if payload else steps[step](**args)
        for args, payload in questions
    )


def unpack_listing(payload: bytes) -> list[Item]:
    try:
        listed = conform(json.loads(zlib.decompressobj().decompress(payload, _MAX_LISTING_BYTES)), list[Item])
        paths = {os.fsencode(item["path"]) for item in listed}
        for item in listed:
            os.fsencode(item["source"])
            item["mode"] &= 0o777
            if not items.is_beneath(item["path"]) or item["size"] < 0:
                raise ValueError
        if len(paths) != len(listed):
            raise ValueError
    except (zlib.error, ValueError, RecursionError):
        raise Malformed(
            "The container's list of files is malformed, or has a name that would leave the folder.",
            "Nothing was written. `orchestrator doctor` checks the target.",
        ) from None
    return sending.within_limits(listed)


def from_run(
    container: Container, run: str, pattern: str | None, folder: str, home: str, notice: Callable[[str], None]
) -> Route:
    to = Destination(root=folder, origin=run)
    receiver, say_once = Receiver(home, to), functools.cache(notice)

    def listing() -> Listing:
        reply = container.ask("transfers.outputs", run=run, pattern=pattern)
        found = conform(reply.result, _Outputs)
        if found["holder"] != run:
            say_once(
                f"Run {found['holder'][:20]} resumed {run}, so these are the files as that run has them."
            )
        return Listing(
            _there(container, root=found["root"]), unpack_listing(reply.payload), set(found["busy"])
        )

    return Route(to, _here(survey=receiver.survey, write=receiver.write), listing)


def to_target(container: Container, source: str, destination: str) -> Route:
    """`source` is a full path, with its final slash if it was given one."""
    found = conform(container.ask("transfers.locate", path=destination).result, _Location)
    if not os.path.isabs(found["path"]):
        raise Malformed("The target's reply is malformed.", "`orchestrator doctor` checks the target.")
    name, is_folder = os.path.basename(source), os.path.isdir(source)
    inside = destination.endswith("/") or (found["is_folder"] and not is_folder)
    if found["exists"] and not found["is_folder"] and (is_folder or inside):
        raise UsageError(f"{destination} is a file on the target.", "Choose a folder.")
    path = os.path.normpath(os.path.join(found["path"], name) if inside else found["path"])
    root, renamed = (path, "") if is_folder else os.path.split(path)
    source_root, start = (source, "") if is_folder else os.path.split(source)
    sender = _here(
        read=functools.partial(sending.read, source_root),
        compare=functools.partial(sending.compare, source_root),
    )

    def listing() -> Listing:
        listed = sending.within_limits(sending.walk(source_root, start))
        return Listing(sender, [{**item, "path": renamed or item["path"]} for item in listed], set())

    to = Destination(root=root, origin=f"{os.uname().nodename}:{os.path.realpath(source)}")
    return Route(to, _there(container, to=to), listing)
