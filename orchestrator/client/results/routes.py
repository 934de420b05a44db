"""The two directions of a copy: what is listed, and which end is here."""

from __future__ import annotations

import functools
import json
import os
import zlib
from collections.abc import Callable
from typing import NamedTuple, TypedDict

from orchestrator.client.results.container import Container
from orchestrator.client.results.copier import End, Surveyed, fits_one_survey, standings_in
from orchestrator.protocol.copying import items, sending
from orchestrator.protocol.copying.items import Item, Standing
from orchestrator.protocol.copying.receiving import Destination, Receiver
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.shapes import Malformed, conform, malformed

_MAX_LISTING_BYTES = 128 << 20


class Listing(NamedTuple):
    source: End
    sink: End
    root: str  # the folder that the sink writes to
    items: list[Item]
    busy: set[str]
    surveyed: Surveyed


class Route(NamedTuple):
    key: str  # equal for copies that may share partial files
    list: Callable[[bool], Listing]  # given whether this is the first try


class _Outputs(TypedDict):
    root: str
    holder: str
    busy: list[str]


class _Location(TypedDict):
    root: str
    renamed: str
    standings: list[Standing | None]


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
    container: Container,
    run: str,
    pattern: str | None,
    outputs: Reply | None,
    folder: str,
    home: str,
    notice: Callable[[str], None],
) -> Route:
    """`outputs` is the container's first listing, if that has come already."""
    receiver = Receiver(home, Destination(root=folder, origin=run))
    sink, say_once = _here(survey=receiver.survey, write=receiver.write), functools.cache(notice)

    def listing(is_first: bool) -> Listing:
        reply = (is_first and outputs) or container.ask("transfers.outputs", run=run, pattern=pattern)
        found = conform(reply.result, _Outputs)
        if found["holder"] != run:
            say_once(
                f"Run {found['holder'][:20]} resumed {run}, so these are the files as that run has them."
            )
        source = _there(container, root=found["root"])
        return Listing(source, sink, folder, unpack_listing(reply.payload), set(found["busy"]), {})

    return Route(f"{run} {folder}", listing)


def to_target(container: Container, source: str, destination: str, force: bool) -> Route:
    """`source` is a full path, with its final slash if it was given one."""
    origin, is_folder = f"{os.uname().nodename}:{os.path.realpath(source)}", os.path.isdir(source)
    source_root, start = (source, "") if is_folder else os.path.split(source)
    query = {"path": destination, "name": os.path.basename(source), "is_folder": is_folder, "origin": origin}
    sender = _here(
        read=functools.partial(sending.read, source_root),
        compare=functools.partial(sending.compare, source_root),
    )

    def listing(is_first: bool) -> Listing:
        listed = sending.within_limits(sending.walk(source_root, start))
        # Not on a later try: a survey would make partial files for what has arrived.
        early = listed if is_first and fits_one_survey(listed) else []
        found = conform(
            container.ask("transfers.locate", listed=early, force=force, **query).result, _Location
        )
        if not os.path.isabs(found["root"]):
            raise malformed()
        listed = [{**item, "path": found["renamed"] or item["path"]} for item in listed]
        sink = _there(container, to=Destination(root=found["root"], origin=origin))
        surveyed = standings_in(found["standings"], listed[: len(early)])
        return Listing(sender, sink, found["root"], listed, set(), surveyed)

    return Route(origin, listing)
