"""Snapshots. A folder is a JSON object named by its hash, and a file is a list of chunks named by theirs.

An edit therefore adds only its own chunks and the folders above it, and two snapshots are
compared without opening the folders that they share.
"""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from orchestrator.protocol.errors import SnapshotIncomplete

CHUNK_BYTES = 4 << 20
FILE, PROGRAM, LINK, FOLDER = "file", "program", "link", "folder"
Load = Callable[[str], bytes]


class Entry(NamedTuple):
    kind: str
    size: int
    content: str  # a link's target, a folder's hash, or a file's chunk hashes with spaces between

    def objects(self) -> list[str]:
        return [] if self.kind == LINK else self.content.split()


class Change(NamedTuple):
    path: str
    old: Entry | None
    new: Entry | None


def digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def encode_folder(entries: dict[str, tuple[str, int, str]]) -> bytes:
    return json.dumps(entries, sort_keys=True, separators=(",", ":")).encode()


def verified(load: Load, name: str) -> bytes:
    data = load(name)
    if digest(data) != name:
        raise SnapshotIncomplete(f"Object {name} of the snapshot is damaged.", "Run the command again.")
    return data


def read_folder(load: Load, name: str | None) -> dict[str, Entry]:
    if name is None:
        return {}
    entries = {child: Entry(*fields) for child, fields in json.loads(verified(load, name)).items()}
    if any(child in ("", ".", "..") or "/" in child for child in entries):
        raise SnapshotIncomplete("The snapshot holds a name that would leave its folder.")
    return entries


def changes(load: Load, old: str | None, new: str | None, prefix: str = "") -> Iterator[Change]:
    """What turns one snapshot (or none) into another, in an order in which it can be applied."""
    if old == new:
        return
    before, after = read_folder(load, old), read_folder(load, new)
    for name in sorted(before.keys() | after.keys()):
        was, now, path = before.get(name), after.get(name), prefix + name
        if was == now:
            continue
        old_folder = was.content if was and was.kind == FOLDER else None
        new_folder = now.content if now and now.kind == FOLDER else None
        if old_folder and not new_folder:
            yield from changes(load, old_folder, None, path + "/")
        yield Change(path, was, now)
        if new_folder:
            yield from changes(load, old_folder, new_folder, path + "/")


def apply(load: Load, change: Change, root: str) -> None:
    """Makes one change beneath `root`. Nothing is opened that exists, so no link is ever followed."""
    path, (_, was, now) = os.path.join(root, change.path), change
    if was and now and was.kind == now.kind == FOLDER:
        return
    if was:
        (os.rmdir if was.kind == FOLDER else os.unlink)(path)
    if now is None:
        return
    if now.kind == FOLDER:
        os.mkdir(path)
    elif now.kind == LINK:
        os.symlink(now.content, path)
    else:
        mode = 0o777 if now.kind == PROGRAM else 0o666
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            for chunk in now.objects():
                file.write(verified(load, chunk))
            file.flush()
            # A whole second marks the file as ours: a job that rewrites it, even alike, leaves a fraction.
            os.utime(file.fileno(), (second := int(time.time()), second))


def patch(load: Load, root: str, old: str | None, new: str) -> None:
    """Turns a folder that holds `old` (or nothing) into one that holds `new`."""
    for change in changes(load, old, new):
        apply(load, change, root)


def chunks_of(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
