"""The end that writes. A file takes its place whole and verified, and never that of an edit."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator
from typing import IO, TypedDict

from orchestrator.protocol.copying import items
from orchestrator.protocol.copying.beneath import Beneath, Blocked
from orchestrator.protocol.copying.items import Arrival, Item, Piece, Standing
from orchestrator.protocol.copying.ledger import Delivery, Ledger
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.trees import digest
from orchestrator.protocol.units import format_size


class Destination(TypedDict):
    root: str
    origin: str  # names the source, so that two copies into one folder keep their partial files apart


def _status(folder: int, name: str) -> os.stat_result | None:
    with contextlib.suppress(FileNotFoundError):
        return os.lstat(name, dir_fd=folder)
    return None


def _open(folder: int, name: str, flags: int = os.O_RDONLY, mode: int = 0o600) -> IO[bytes]:
    descriptor = os.open(name, flags | os.O_NOFOLLOW, mode | 0o600, dir_fd=folder)
    return open(descriptor, "r+b" if flags & os.O_RDWR else "rb")


def _hashes(folder: int, name: str, status: os.stat_result) -> list[str]:
    if stat.S_ISLNK(status.st_mode):
        return [digest(os.fsencode(os.readlink(name, dir_fd=folder)))]
    with _open(folder, name) as file:
        return list(items.hashes_in(file.fileno()))


def _discard(folder: int, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def _free_space(path: str) -> int:
    return shutil.disk_usage(path).free if os.path.exists(path) else _free_space(os.path.dirname(path))


class Receiver:
    def __init__(self, home: str, destination: Destination) -> None:
        self._root, self._origin = destination["root"], destination["origin"]
        self._ledger = Ledger(home, self._root)

    def _partial(self, item: Item) -> str:
        return f".{digest(os.fsencode(self._origin + item['path']))[:16]}{items.PARTIAL_SUFFIX}"

    def _version(self, item: Item) -> str:
        return f"{self._origin} {item['stamp']}"

    @contextlib.contextmanager
    def _beneath(self) -> Iterator[Beneath]:
        try:
            with contextlib.closing(Beneath(self._root)) as beneath:
                yield beneath
        except Blocked:
            raise OrchestratorError(f"A folder in {self._root} changed meanwhile.", "Try again.") from None
        except OSError as error:
            raise OrchestratorError(
                f"Cannot write to {self._root}: {error.strerror}.",
                "Mend that and repeat the command: it goes on from where it was.",
            ) from None

    def survey(self, listed: list[Item], force: bool) -> Reply:
        """Each item's standing, or None if it is up to date."""
        deliveries, needed = self._ledger.load(), 0
        standings: list[Standing | None] = []
        with self._beneath() as beneath:
            for item in listed:
                standing: Standing | None = Standing(state="free", stamp=None, have=[], comparable=False)
                try:
                    with contextlib.suppress(FileNotFoundError):
                        folder, name = beneath.parent(item["path"], create=False)
                        standing = self._standing(folder, name, item, deliveries.get(item["path"]), force)
                except Blocked:
                    standing = Standing(state="blocked", stamp=None, have=[], comparable=False)
                standings.append(standing)
                if standing and standing["state"] == "free":
                    needed += max(0, item["size"] - len(standing["have"]) * items.PIECE_BYTES)
            if needed > (free := _free_space(self._root)):
                raise OrchestratorError(
                    f"{self._root} has {format_size(free)} free, and {format_size(needed)} are needed.",
                    "Free some space, or choose another folder.",
                )
            # Only a survey makes a partial file: one made again halfway would have holes.
            for item, standing in zip(listed, standings):
                if standing and standing["state"] == "free" and item["size"] > items.PIECE_BYTES:
                    folder, _ = beneath.parent(item["path"], create=True)
                    _open(folder, self._partial(item), os.O_RDWR | os.O_CREAT, item["mode"]).close()
        return Reply(standings)

    def _standing(
        self, folder: int, name: str, item: Item, earlier: Delivery | None, force: bool
    ) -> Standing | None:
        standing = Standing(state="free", stamp=None, have=[], comparable=False)
        if found := _status(folder, name):
            is_file, is_link = stat.S_ISREG(found.st_mode), stat.S_ISLNK(found.st_mode)
            if item["kind"] == "folder" and stat.S_ISDIR(found.st_mode):
                return None
            if item["kind"] == "folder" or not (is_file or is_link):
                return {**standing, "state": "blocked"}
            if is_link and item["kind"] == "link" and os.readlink(name, dir_fd=folder) == item["source"]:
                return None
            standing["stamp"] = items.stamp_of(found)
            if earlier and (earlier.stamp, earlier.version) == (standing["stamp"], self._version(item)):
                return None
            hashes = _hashes(folder, name, found)
            # A run's code may be older than what is here, which may be the project itself.
            if item["is_code"] or not (force or (earlier and earlier.whole == items.whole_of(hashes))):
                standing["state"] = "foreign"
            if is_file and item["kind"] != "link":
                standing.update({"have": hashes, "comparable": found.st_size == item["size"]})
        partial = _status(folder, self._partial(item)) if item["size"] > items.PIECE_BYTES else None
        if partial and partial.st_size and standing["state"] == "free":
            standing.update({"have": _hashes(folder, self._partial(item), partial), "comparable": False})
        return standing

    def write(
        self, pieces: list[Piece], sent: list[bool], arrivals: list[Arrival], payload: bytes = b""
    ) -> Reply:
        """Stores pieces, then puts `arrivals` in place. Names those whose place was taken meanwhile."""
        rest, taken = memoryview(payload), []
        small: dict[str, bytes | memoryview] = {}
        deliveries: list[Delivery] = []
        with self._beneath() as beneath:
            for piece, is_sent in zip(pieces, sent):
                item, size = piece["item"], items.size_of(piece) if is_sent else 0
                data, rest = rest[:size] if is_sent else self._reuse(beneath, piece), rest[size:]
                if len(data) != items.size_of(piece) or digest(data) != piece["hash"]:
                    raise OrchestratorError(f"{item['path']} was damaged on its way.", "Try again.")
                if item["size"] <= items.PIECE_BYTES:
                    small[item["path"]] = data
                    continue
                folder, _ = beneath.parent(item["path"], create=False)
                with _open(folder, self._partial(item), os.O_RDWR) as file:
                    file.seek(piece["offset"])
                    file.write(data)
            try:
                for arrival in arrivals:
                    path = arrival["item"]["path"]
                    if not self._place(beneath, arrival, small.get(path, b""), deliveries):
                        taken.append(path)
            finally:
                self._ledger.add(deliveries)
        return Reply(taken)

    def _reuse(self, beneath: Beneath, piece: Piece) -> bytes:
        """A piece that the survey found here: in the partial file, or else in the old version."""
        folder, name = beneath.parent(piece["item"]["path"], create=False)
        for candidate in (self._partial(piece["item"]), name):
            with contextlib.suppress(FileNotFoundError), _open(folder, candidate) as file:
                data = os.pread(file.fileno(), items.size_of(piece), piece["offset"])
                if digest(data) == piece["hash"]:
                    return data
        return b""

    def _place(
        self, beneath: Beneath, arrival: Arrival, data: bytes | memoryview, deliveries: list[Delivery]
    ) -> bool:
        item, how = arrival["item"], arrival["how"]
        try:
            folder, name = beneath.parent(item["path"], create=True)
        except Blocked:
            return False
        partial, found = self._partial(item), _status(folder, name)
        undisturbed = (found and items.stamp_of(found)) == arrival["replaces"]
        if how != "partial" or not undisturbed:
            _discard(folder, partial)
        if how == "abandoned" or not undisturbed:
            return how == "abandoned"
        if item["kind"] == "folder":
            os.mkdir(name, dir_fd=folder)
            return True
        if item["kind"] == "link":
            os.symlink(item["source"], partial, dir_fd=folder)
        elif how != "unchanged":
            flags = os.O_RDWR | (os.O_CREAT | os.O_EXCL if how == "inline" else 0)
            with _open(folder, partial, flags, item["mode"]) as file:
                file.write(data) if how == "inline" else file.truncate(item["size"])
                file.flush()
                os.utime(file.fileno(), ns=(item["modified"], item["modified"]))
        if how != "unchanged":
            os.rename(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
        stamp = items.stamp_of(os.lstat(name, dir_fd=folder))
        version = self._version(item) if item["settled"] else None
        deliveries.append(Delivery(item["path"], version, stamp, arrival["whole"]))
        return True
