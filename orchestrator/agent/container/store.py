"""The objects of every snapshot, kept beside the runs because the root disk is small."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
import zlib
from collections.abc import Callable, Iterable

from orchestrator.protocol import trees
from orchestrator.protocol.errors import SnapshotIncomplete, UsageError
from orchestrator.protocol.files import locked, names_in, read_bytes, remove

# An upload or a launch under way is on no record yet, so what is newer than this is left alone.
SETTLING_SECONDS = 3600.0


def _write(path: str, data: memoryview) -> None:
    """With the fewest system calls: a first deploy does this for every file."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


class Store:
    def __init__(self, runs_dir: str) -> None:
        self.path = os.path.join(runs_dir, ".store")
        self.objects = f"{self.path}/objects"
        self.snapshots = f"{self.path}/snapshots"  # an empty file for each one known to be whole
        self.spares = f"{self.path}/spares"
        self.caches = f"{self.path}/caches"

    def _file(self, name: str) -> str:
        if not name.isalnum():
            raise UsageError(f"{name!r} is not an object's name.")
        return f"{self.objects}/{name}"

    def missing(self, names: Iterable[str]) -> list[str]:
        if not os.path.isdir(self.objects):
            return list(names)
        return [name for name in names if not os.access(self._file(name), os.F_OK)]

    def add(self, sizes: list[int], payload: bytes, compressed: bool) -> list[str]:
        """Stores objects that lie end to end, each under its own hash. Returns those that were new."""
        os.makedirs(self.objects, exist_ok=True)
        data, offset = memoryview(zlib.decompress(payload, bufsize=sum(sizes)) if compressed else payload), 0
        # Among the objects, where a rename is cheapest and `collect` finds it if it is left behind.
        temporary = self._file(f"tmp{os.urandom(6).hex()}")
        added = []
        try:
            for size in sizes:
                content = data[offset : offset + size]
                offset += size
                name = trees.digest(content)
                if not os.access(path := f"{self.objects}/{name}", os.F_OK):
                    _write(temporary, content)
                    os.replace(temporary, path)
                    added.append(name)
        finally:
            remove(temporary)
        return added

    def load(self, name: str) -> bytes:
        try:
            return read_bytes(self._file(name))
        except FileNotFoundError:
            raise SnapshotIncomplete(
                "The target lacks part of the snapshot.", "Run the command again."
            ) from None

    def has(self, snapshot: str | None) -> bool:
        return snapshot is not None and os.path.exists(f"{self.snapshots}/{snapshot}")

    def commit(self, snapshot: str, base: str | None) -> None:
        """Checks that a snapshot is whole. That takes a look only where it differs from a whole `base`."""
        os.makedirs(self.snapshots, exist_ok=True)
        with locked(self.snapshots, fcntl.LOCK_SH):
            if not self.has(snapshot):
                self.load(snapshot)
                for change in trees.changes(self.load, base if self.has(base) else None, snapshot):
                    for name in self.missing(change.new.objects() if change.new else ()):
                        self.load(name)
            # Its time says when it was last wanted, which keeps `gc` away from a launch under way.
            open(f"{self.snapshots}/{snapshot}", "wb").close()

    def last_wanted(self, snapshot: str) -> float:
        with contextlib.suppress(FileNotFoundError):
            return os.stat(f"{self.snapshots}/{snapshot}").st_mtime
        return 0

    def release(self, snapshot: str) -> None:
        """Marks a snapshot as one that `gc` may take, until someone asks for it again."""
        with contextlib.suppress(FileNotFoundError):
            os.utime(f"{self.snapshots}/{snapshot}", (0, 0))

    def _objects_of(self, snapshots: Iterable[str]) -> set[str]:
        folders, chunks, pending = set(), set(), list(snapshots)
        while pending:
            if (folder := pending.pop()) not in folders:
                folders.add(folder)
                with contextlib.suppress(SnapshotIncomplete):
                    for entry in trees.read_folder(self.load, folder).values():
                        if entry.kind == trees.FOLDER:
                            pending.append(entry.content)
                        else:
                            chunks.update(entry.objects())
        return folders | chunks

    def collect(self, needed: set[str], is_due: Callable[[str], bool], dry_run: bool) -> tuple[int, int]:
        """Drops snapshots that are due and not needed. Returns their bytes, and those of loose objects."""
        if not os.path.isdir(self.snapshots):
            return 0, 0
        with locked(self.snapshots):
            known = set(names_in(self.snapshots))
            dropped = set(filter(is_due, known - needed))
            kept, freed = self._objects_of(needed | known - dropped), self._objects_of(dropped)
            for snapshot in () if dry_run else dropped:
                remove(f"{self.snapshots}/{snapshot}")
            sizes, settled = {True: 0, False: 0}, time.time() - SETTLING_SECONDS
            for name in set(names_in(self.objects)) - kept:
                with contextlib.suppress(FileNotFoundError):  # an upload's temporary file
                    status = os.stat(path := f"{self.objects}/{name}")
                    if name in freed or status.st_mtime < settled:
                        sizes[name in freed] += status.st_size
                        if not dry_run:
                            os.unlink(path)
        return sizes[True], sizes[False]

    def heal(self) -> None:
        """Drops damaged objects, as a power cut can leave them, so that the next deploy sends them again."""
        for snapshot in names_in(self.snapshots):
            remove(f"{self.snapshots}/{snapshot}")
        for name in names_in(self.objects):
            if not name.startswith("tmp") and trees.digest(self.load(name)) != name:
                remove(self._file(name))
