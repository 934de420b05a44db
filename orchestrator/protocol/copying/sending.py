"""The end that has the files. It hands out only bytes of the version that it listed."""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, zip_longest

from orchestrator.protocol.copying import items
from orchestrator.protocol.copying.items import Item, Piece
from orchestrator.protocol.errors import UsageError
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.trees import digest
from orchestrator.protocol.units import format_size


def _is_settled(status: os.stat_result) -> bool:
    """File times move in ticks: of two seconds at most where they are whole seconds, else of 10 ms."""
    tick = 0.01 if status.st_ctime_ns % 10**9 else 2
    return time.time() - status.st_ctime > tick + 0.05


def describe(root: str, path: str, *, follow: bool = False) -> tuple[Item, int]:
    """A path as an item, and its type as `stat` gives it."""
    status = os.stat(full := os.path.join(root, path), follow_symlinks=follow)
    kind = stat.S_IFMT(status.st_mode)
    item = Item(
        path=path,
        kind="link" if kind == stat.S_IFLNK else "folder" if kind == stat.S_IFDIR else "file",
        source=os.readlink(full) if kind == stat.S_IFLNK else path,
        size=status.st_size if kind == stat.S_IFREG else 0,
        mode=status.st_mode & 0o777,
        modified=status.st_mtime_ns,
        stamp=items.stamp_of(status),
        settled=_is_settled(status),
        is_code=False,
    )
    return item, kind


def walk(root: str, source: str, leave_out: Callable[[str], bool] = lambda source: False) -> Iterator[Item]:
    """The files, links and empty folders at `source`. It may be a link; none beneath it is followed."""
    pending = [(source, True)]
    while pending:
        path, follow = pending.pop()
        with contextlib.suppress(FileNotFoundError):  # a live job deletes files too
            item, kind = describe(root, path, follow=follow)
            if kind in (stat.S_IFREG, stat.S_IFLNK):
                yield item
            elif kind == stat.S_IFDIR:
                names = sorted(os.listdir(os.path.join(root, path)), reverse=True)
                inside = [os.path.join(path, name) for name in names]
                if path and not inside:
                    yield item
                pending += [
                    (child, False)
                    for child in inside
                    if not (child.endswith(items.PARTIAL_SUFFIX) or leave_out(child))
                ]


def within_limits(found: Iterable[Item]) -> list[Item]:
    listed = list(islice(found, items.MAX_ITEMS + 1))
    if len(listed) > items.MAX_ITEMS:
        raise UsageError(
            f"That is over {items.MAX_ITEMS:,} files.", "Copy a folder at a time, or pack them with tar."
        )
    for item in listed:
        if item["size"] > items.MAX_FILE_BYTES:
            raise UsageError(f"{item['path']} is over {format_size(items.MAX_FILE_BYTES)}.", "Split it.")
    return listed


@contextlib.contextmanager
def _opened(root: str, item: Item) -> Iterator[int]:
    # Without O_NONBLOCK, a pipe that has taken the file's place would hang us.
    descriptor = os.open(os.path.join(root, item["source"]), os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _is_as_listed(descriptor: int, item: Item) -> bool:
    status = os.fstat(descriptor)
    grew = item["stamp"].startswith(f"{status.st_ino:x}-") and status.st_size > item["size"]
    return items.stamp_of(status) == item["stamp"] or (item["kind"] == "log" and grew)


def _read_piece(root: str, piece: Piece) -> bytes | None:
    gone = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
    with contextlib.suppress(*gone), _opened(root, piece["item"]) as descriptor:
        data = os.pread(descriptor, items.size_of(piece), piece["offset"])
        if len(data) == items.size_of(piece) and _is_as_listed(descriptor, piece["item"]):
            return data
    return None


def read(root: str, pieces: list[Piece]) -> Reply:
    """Each piece's hash, or None if its file has changed; and the bytes of those that the other end lacks."""
    hashes, lacking = [], []
    for piece in pieces:
        data = _read_piece(root, piece)
        hashes.append(None if data is None else digest(data))
        if data and hashes[-1] != piece["hash"]:
            lacking.append(data)
    return Reply(hashes, b"".join(lacking))


def compare(root: str, files: list[Item], hashes: list[list[str]]) -> Reply:
    """Whether each file is made of just these pieces. None if it has changed since it was listed."""
    verdicts: list[bool | None] = []
    for item, theirs in zip(files, hashes):
        verdicts.append(None)
        with contextlib.suppress(FileNotFoundError), _opened(root, item) as descriptor:
            same = all(ours == other for ours, other in zip_longest(items.hashes_in(descriptor), theirs))
            verdicts[-1] = same if _is_as_listed(descriptor, item) else None
    return Reply(verdicts)
