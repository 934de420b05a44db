"""Reads snapshots back from a target. Every object is checked against its name, so none can be forged."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
from collections.abc import Callable, Iterable, Iterator

from orchestrator.client.results.container import Container
from orchestrator.protocol import trees
from orchestrator.protocol.copying.items import batches
from orchestrator.protocol.errors import SnapshotIncomplete
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.shapes import conform

_BATCH_BYTES = 2 << 20  # `snapshots.get` answers up to twice this in full
_NAMES_AT_ONCE = 5000


def _objects_in(reply: Reply) -> list[bytes]:
    payload = io.BytesIO(reply.payload)
    return [payload.read(size) for size in conform(reply.result, list[int])]


def _split(reply: Reply, names: list[str]) -> list[bytes]:
    objects = _objects_in(reply)
    if not objects or list(map(trees.digest, objects)) != names[: len(objects)]:
        raise SnapshotIncomplete("The target's copy of the snapshot is damaged.")
    return objects


class Code:
    """One snapshot, or none, and the objects of it that have been fetched."""

    def __init__(self, container: Container, snapshot: str | None) -> None:
        self.snapshot = snapshot
        self.objects: dict[str, bytes] = {}
        self._container = container

    def fetch(self, names: Iterable[str | None]) -> None:
        wanted = list({name for name in names if name} - self.objects.keys())
        while wanted:
            found = _split(self._container.ask("snapshots.get", names=wanted[:_NAMES_AT_ONCE]), wanted)
            self.objects.update(zip(wanted, found, strict=False))
            wanted = wanted[len(found) :]

    def since(self, old: str | None, largest_file: int) -> dict[str, bytes]:
        """As many of the objects that differ as come in one reply."""
        reply = self._container.ask("snapshots.between", old=old, new=self.snapshot, largest=largest_file)
        return {trees.digest(data): data for data in _objects_in(reply)}

    def subfolders(self, folder: str | None) -> dict[str, str]:
        entries = trees.read_folder(self.objects.__getitem__, folder)
        return {name: entry.content for name, entry in entries.items() if entry.kind == trees.FOLDER}

    def text_of(self, entry: trees.Entry | None) -> bytes:
        if entry and entry.kind == trees.LINK:
            return os.fsencode(f"link to {entry.content}\n")
        return b"".join(self.objects[name] for name in entry.objects()) if entry else b""

    def _contents(self, entries: Iterable[trees.Entry]) -> Iterator[bytes]:
        chunks = (
            (name, min(trees.CHUNK_BYTES, entry.size - index * trees.CHUNK_BYTES))
            for entry in entries
            for index, name in enumerate(entry.objects())
        )
        groups = [
            [name for name, _ in group] for group in batches(chunks, lambda c: c[1] + 512, _BATCH_BYTES)
        ]
        replies = self._container.ask_each("snapshots.get", (({"names": names}, b"") for names in groups))
        for names, reply in zip(groups, replies, strict=True):
            yield from _split(reply, names)

    def write(self, root: str, progress: Callable[[int, int], None]) -> list[trees.Entry]:
        """Fills an empty folder, or leaves it empty. Returns the files."""
        steps = changes(Code(self._container, None), self)
        files = [step.new for step in steps if step.new and step.new.kind != trees.FOLDER]
        contents, done, total = self._contents(files), 0, sum(entry.size for entry in files)
        with contextlib.ExitStack() as undo:
            for step in steps:
                assert step.new
                if "/" not in step.path:
                    undo.callback(_remove, os.path.join(root, step.path))
                # They were asked for in the order in which they are written.
                trees.apply(lambda name: next(contents, b""), step, root)
                progress(done := done + step.new.size, total)
            undo.pop_all()
        return files


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else os.unlink(path)


def changes(old: Code, new: Code, largest_file: int = 0) -> list[trees.Change]:
    """Fetches only the folders that differ: at once if one container has both, else a level at a time.

    Changed files of up to `largest_file` bytes may come along.
    """
    if old.snapshot != new.snapshot:
        ahead = new.since(old.snapshot, largest_file)
        old.objects.update(ahead)
        new.objects.update(ahead)
    pairs = [(old.snapshot, new.snapshot)]
    while pairs := [pair for pair in pairs if pair[0] != pair[1]]:
        old.fetch(pair[0] for pair in pairs)
        new.fetch(pair[1] for pair in pairs)
        levels = [(old.subfolders(was), new.subfolders(now)) for was, now in pairs]
        pairs = [(was.get(name), now.get(name)) for was, now in levels for name in was.keys() | now.keys()]
    return list(trees.changes({**old.objects, **new.objects}.__getitem__, old.snapshot, new.snapshot))
