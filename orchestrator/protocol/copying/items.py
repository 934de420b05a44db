"""What the two ends of a copy tell each other. These annotations are evaluated on Python 3.9."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, Optional, TypedDict, TypeVar

from orchestrator.protocol.trees import digest

PIECE_BYTES = 1 << 20
MAX_ITEMS = 200_000
MAX_FILE_BYTES = 300 * 10**9  # so that the hashes of one file's pieces fit in one message
PARTIAL_SUFFIX = ".orch-part"
T = TypeVar("T")


class Item(TypedDict):
    path: str  # beneath the destination
    kind: Literal["file", "log", "link", "folder"]  # a log is a file that may grow while it is copied
    source: str  # a file's path beneath the sender's root, or a link's target
    size: int
    mode: int
    modified: int  # nanoseconds
    stamp: str
    settled: bool  # old enough that any further change would show in its stamp
    is_code: bool  # of the snapshot, and wanted only because an output links to it


class Standing(TypedDict):
    """What the destination has in an item's place."""

    state: Literal["free", "foreign", "blocked"]  # foreign: not what an earlier copy left there
    stamp: Optional[str]
    have: list[str]  # the hashes of pieces that are there already
    comparable: bool  # `have` is the whole of a file of the right size


class Piece(TypedDict):
    item: Item
    offset: int
    hash: Optional[str]  # when asking, what the destination has; when writing, what it should have


class Arrival(TypedDict):
    """An item that is ready to take its place."""

    item: Item
    replaces: Optional[str]  # the stamp of what was there at the survey
    whole: str
    how: Literal["inline", "partial", "unchanged", "abandoned"]


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"


def size_of(piece: Piece) -> int:
    return min(PIECE_BYTES, piece["item"]["size"] - piece["offset"])


def hashes_in(descriptor: int) -> Iterator[str]:
    offset = 0
    while (data := os.pread(descriptor, PIECE_BYTES, offset)) or not offset:
        yield digest(data)
        offset += PIECE_BYTES


def whole_of(hashes: Iterable[str]) -> str:
    return digest("".join(hashes).encode())


def is_beneath(path: str) -> bool:
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))


def link_stays_inside(path: str, target: str) -> bool:
    """`..` may only come first: after another link, nobody can tell where it leads."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    climbs = parts.count("..")
    return (
        target[:1] not in ("", "/")
        and "\0" not in target
        and ".." not in parts[climbs:]
        and climbs <= path.count("/")
    )


def batches(things: Iterable[T], weight: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Each batch ends with the thing that brings it to `limit`."""
    batch: list[T] = []
    total = 0
    for thing in things:
        batch.append(thing)
        total += weight(thing)
        if total >= limit:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
