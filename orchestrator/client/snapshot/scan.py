"""Turns a project folder into a snapshot, reading only the files that changed since the last time."""

from __future__ import annotations

import contextlib
import heapq
import json
import marshal
import os
import stat
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

from orchestrator.client.snapshot.listing import Listing, Rules
from orchestrator.client.snapshot.private_files import is_private
from orchestrator.protocol import trees
from orchestrator.protocol.errors import UsageError
from orchestrator.protocol.files import read_bytes, write_atomically
from orchestrator.protocol.records import Git
from orchestrator.protocol.units import format_size

MAX_FILES = 250_000
MAX_DEPTH = 100
# File times are coarse, so a file this fresh could change again and look the same.
_SETTLE_NANOSECONDS = 2_100_000_000
Stats = dict[str, os.stat_result]
Progress = Callable[[str, int, int], None]


class Memory:
    """What the last scan saw, and what each target was last sent. Losing it costs only time."""

    def __init__(self, home: str, root: str) -> None:
        self._path = f"{home}/cache/project-{trees.digest(os.fsencode(root))}.{sys.implementation.cache_tag}"
        saved: dict[str, Any] = {}
        with contextlib.suppress(OSError, ValueError, EOFError, TypeError):
            data = read_bytes(self._path)
            if trees.digest(data[32:]).encode() == data[:32]:
                saved = marshal.loads(data[32:])
        self.rules: str = saved.get("rules", "")
        self.excluded: set[str] = saved.get("excluded", set())
        # For each folder: its files' paths, their stamps, its subfolders' hashes, and its own encoding.
        self.folders: dict[str, tuple[list[str], list[int | None], dict[str, str], bytes, str]] = saved.get(
            "folders", {}
        )
        self.sent: dict[str, tuple[str, dict[str, bytes]]] = saved.get("sent", {})

    def save(self) -> None:
        data = marshal.dumps(
            {"rules": self.rules, "excluded": self.excluded, "folders": self.folders, "sent": self.sent}
        )
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            write_atomically(self._path, trees.digest(data).encode() + data, durable=False)


class Snapshot:
    def __init__(self, root: str, memory: Memory) -> None:
        self.root = root
        self.memory = memory
        self.id = ""
        self.files = 0
        self.size = 0
        self.folders: dict[str, bytes] = {}  # encoded, by hash
        self.held_back: list[str] = []
        self.git: Git | None = None


def _stat_all(root: str, paths: Iterable[str], known: Stats) -> Stats:
    found, folder = {}, os.open(root, os.O_RDONLY)
    try:
        for path in paths:
            try:  # noqa: SIM105 (this loop is most of a warm launch)
                found[path] = known.get(path) or os.lstat(path, dir_fd=folder)
            except (FileNotFoundError, NotADirectoryError):
                pass
    finally:
        os.close(folder)
    return found


def _select(root: str, home: str, listing: Listing, rules: Rules, memory: Memory) -> Stats:
    if rules.text != memory.rules:
        memory.rules, memory.excluded, memory.folders = rules.text, set(), {}
    earlier = _stat_all(root, (path for folder in memory.folders.values() for path in folder[0]), {})
    selected: Stats = {}
    excluded: set[str] = set()
    pending = [("", listing)]
    for prefix, lister in pending:
        paths = [prefix + path for path in lister.paths()] if prefix else lister.paths()
        if len(selected) + len(paths) > MAX_FILES:
            raise _too_many(paths)
        if rules.patterns:
            excluded.update(
                p for p in paths if p not in earlier and (p in memory.excluded or rules.excludes(p))
            )
            paths = [path for path in paths if path not in excluded]
        found = _stat_all(root, paths, earlier)
        for path in [
            path
            for path, status in found.items()
            if stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFLNK)
        ]:
            del found[path]
            if os.path.lexists(f"{root}/{path}/.git"):
                pending.append((f"{path}/", Listing(f"{root}/{path}", rules, home, nested=True)))
        selected.update(found)
    memory.excluded = excluded
    return selected


def _too_many(paths: list[str]) -> UsageError:
    from collections import Counter

    fullest = Counter(path.partition("/")[0] for path in paths).most_common(5)
    return UsageError(
        f"The project has over {MAX_FILES:,} files. Most are in:\n"
        + "\n".join(f"  {n:>9,}  {name}" for name, n in fullest),
        "List data and environments in .orchignore. `links` in the inventory shows a job data that is on "
        "the target.",
    )


def _too_large(stats: Stats, size: int, limit: int) -> UsageError:
    largest = heapq.nlargest(5, stats, key=lambda path: stats[path].st_size)
    return UsageError(
        f"The project is {format_size(size)}, over the limit of {format_size(limit)}. Its largest files:\n"
        + "\n".join(f"  {format_size(stats[path].st_size):>9}  {path}" for path in largest),
        "List data in .orchignore and send it with `orchestrator push`, or raise `max_snapshot_mb` in the "
        "inventory.",
    )


class _Builder:
    def __init__(self, snapshot: Snapshot, stats: Stats, rules: Rules, progress: Progress) -> None:
        self.snapshot = snapshot
        self.stats = stats
        self.rules = rules
        self.progress = progress
        self.settled = time.time_ns() - _SETTLE_NANOSECONDS
        self.read = 0

    def entry(self, path: str) -> tuple[str, int, str] | None:
        status, full = self.stats[path], f"{self.snapshot.root}/{path}"
        try:
            if stat.S_ISLNK(status.st_mode):
                return trees.LINK, 0, os.readlink(full)
            size, chunks, private = 0, [], not status.st_size and is_private(os.path.basename(path), b"")
            for chunk in trees.chunks_of(full):
                private = private or (not size and is_private(os.path.basename(path), chunk))
                size += len(chunk)
                chunks.append(trees.digest(chunk))
                self.read += len(chunk)
                self.progress("Reading the project", self.read, self.snapshot.size)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise UsageError(
                f"Cannot read {full}: {error.strerror}.", "Mend that, or list it in .orchignore."
            ) from None
        if private and not self.rules.names(path):
            self.snapshot.held_back.append(path)
            return None
        return trees.PROGRAM if status.st_mode & stat.S_IXUSR else trees.FILE, size, " ".join(chunks)

    def folder(
        self, name: str, paths: list[str], subfolders: dict[str, str]
    ) -> tuple[list[str], list[int | None], dict[str, str], bytes, str]:
        statuses = [self.stats[path] for path in paths]
        stamps: list[int | None] = [
            hash((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_mode)) for s in statuses
        ]
        earlier = self.snapshot.memory.folders.get(name)
        if earlier and earlier[:3] == (paths, stamps, subfolders):
            return earlier
        old_stamps = dict(zip(earlier[0], earlier[1], strict=True)) if earlier else {}
        old_entries = json.loads(earlier[3]) if earlier else {}
        entries = {child: (trees.FOLDER, 0, content) for child, content in subfolders.items()}
        for index, path in enumerate(paths):
            child = path.rpartition("/")[2]
            entry = old_entries[child] if old_stamps.get(path) == stamps[index] else self.entry(path)
            if entry:
                entries[child] = entry
            else:
                self.snapshot.files -= 1
            if not entry or statuses[index].st_ctime_ns > self.settled:
                stamps[index] = None
        encoded = trees.encode_folder(entries)
        return paths, stamps, subfolders, encoded, trees.digest(encoded)

    def build(self) -> None:
        members: dict[str, list[str]] = {"": []}
        for path in self.stats:
            members.setdefault(path.rpartition("/")[0], []).append(path)
        for name in list(members):
            while (name := name.rpartition("/")[0]) not in members:
                members[name] = []
        # Git still lists files beneath a folder that has become a link. They may be anywhere.
        for link in [name for name in members if name and os.path.islink(f"{self.snapshot.root}/{name}")]:
            members = {
                name: paths for name, paths in members.items() if not f"{name}/".startswith(f"{link}/")
            }
        if (deepest := max(members, key=lambda name: name.count("/"))).count("/") >= MAX_DEPTH:
            raise UsageError(
                f"Folders nest over {MAX_DEPTH} deep in {deepest[:100]}.", "List that in .orchignore."
            )
        self.snapshot.files = sum(map(len, members.values()))
        subfolders: dict[str, dict[str, str]] = {name: {} for name in members}
        built = {}
        for name in sorted(members, key=len, reverse=True):
            built[name] = self.folder(name, members[name], subfolders[name])
            if name:
                parent, _, child = name.rpartition("/")
                subfolders[parent][child] = built[name][4]
        self.snapshot.id = built[""][4]
        self.snapshot.folders = {folder[4]: folder[3] for folder in built.values()}
        self.snapshot.memory.folders = built


def _snapshot_of(
    root: str, stats: Stats, rules: Rules, memory: Memory, limit: int, progress: Progress
) -> Snapshot:
    snapshot = Snapshot(root, memory)
    snapshot.size = sum(status.st_size for status in stats.values())
    if snapshot.size > limit:
        raise _too_large(stats, snapshot.size, limit)
    _Builder(snapshot, stats, rules, progress).build()
    return snapshot


def scan_project(
    root: str, home: str, limit: int, progress: Progress, inventory: str | None = None
) -> Snapshot:
    rules = Rules(root)
    listing = Listing(root, rules, home)
    memory = Memory(home, root)
    stats = _select(root, home, listing, rules, memory)
    # It holds the notification address and every target's variables, which no one container should see.
    if (
        inventory
        and (path := os.path.relpath(os.path.realpath(inventory), root)) in stats
        and not rules.names(path)
    ):
        del stats[path]
    snapshot = _snapshot_of(root, stats, rules, memory, limit, progress)
    snapshot.git = listing.git()
    return snapshot


def scan_package(root: str, package: str, home: str) -> Snapshot:
    """One installed package's folder, whatever git thinks of the place where it lies."""
    paths = [
        os.path.relpath(f"{folder}/{name}", root)
        for folder, _, names in os.walk(f"{root}/{package}")
        for name in sorted(names)
        if os.path.basename(folder) != "__pycache__"
    ]
    memory = Memory(home, f"{root}/{package}/")
    return _snapshot_of(
        root, _stat_all(root, paths, {}), Rules(f"{root}/{package}"), memory, sys.maxsize, lambda *_: None
    )
