"""Copies items from one end to the other. It neither knows nor trusts the end that is a container."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from orchestrator.client.results.container import Question
from orchestrator.protocol.copying import items
from orchestrator.protocol.copying.items import PIECE_BYTES, Arrival, Item, Piece, Standing
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.shapes import conform, malformed
from orchestrator.protocol.trees import digest

T = TypeVar("T")
End = Callable[[str, Iterable[Question]], Iterator[Reply]]  # answers one kind of question, in order
Wanted = tuple[Item, Standing]
Surveyed = dict[str, Standing | None]  # by path; None for what is up to date
_HASHES_AT_ONCE = 20_000
_FILE_OVERHEAD_BYTES = 4096  # keeps a batch of empty files to a few hundred


def _one_each(result: object, shape: type[list[T]], count: int) -> list[T]:
    answers = conform(result, shape)
    if len(answers) != count:
        raise malformed()
    return answers


def _by_hashes(things: Iterable[T], item: Callable[[T], Item]) -> list[list[T]]:
    return list(items.batches(things, lambda thing: 1 + item(thing)["size"] // PIECE_BYTES, _HASHES_AT_ONCE))


def _arrival(wanted: Wanted, how: Any, hashes: Iterable[str] = ()) -> Arrival:
    return Arrival(item=wanted[0], replaces=wanted[1]["stamp"], whole=items.whole_of(hashes), how=how)


def fits_one_survey(listed: list[Item]) -> bool:
    return len(_by_hashes(listed, lambda item: item)) <= 1


def standings_in(result: object, listed: list[Item]) -> Surveyed:
    found = _one_each(result, list[Standing | None], len(listed))
    return {item["path"]: standing for item, standing in zip(listed, found, strict=True)}


class Copier:
    """What it has done adds up over several tries."""

    _sink: End

    def __init__(self, force: bool, progress: Callable[[int, int], None]) -> None:
        self.done: dict[str, Item] = {}  # now the same at both ends
        self.copied: set[str] = set()
        self.kept: set[str] = set()
        self.bytes_sent = 0
        self._force = force
        self._progress = progress

    def copy(self, source: End, sink: End, listed: list[Item], surveyed: Surveyed) -> None:
        """Items that are then neither `done` nor `kept` changed while they were read."""
        self._sink = sink
        wanted = self._survey([item for item in listed if not self.is_dealt_with(item)], surveyed)
        wanted = self._without_equals(source, wanted)
        self.kept.update(item["path"] for item, standing in wanted if standing["state"] != "free")
        wanted = [entry for entry in wanted if entry[1]["state"] == "free"]
        self._send(source, [entry for entry in wanted if entry[0]["kind"] in ("file", "log")])
        self._place(
            _arrival(entry, "inline", [digest(os.fsencode(entry[0]["source"]))])
            for entry in wanted
            if entry[0]["kind"] in ("link", "folder")
        )

    def is_dealt_with(self, item: Item) -> bool:
        return item["path"] in self.done or item["path"] in self.kept

    def _survey(self, listed: list[Item], surveyed: Surveyed) -> list[Wanted]:
        standings = dict(surveyed)
        groups = _by_hashes((item for item in listed if item["path"] not in surveyed), lambda item: item)
        replies = self._sink("survey", (({"listed": group, "force": self._force}, b"") for group in groups))
        for group, reply in zip(groups, replies, strict=True):
            standings.update(standings_in(reply.result, group))
        self.done.update((item["path"], item) for item in listed if not standings[item["path"]])
        return [(item, standing) for item in listed if (standing := standings[item["path"]])]

    def _without_equals(self, source: End, wanted: list[Wanted]) -> list[Wanted]:
        """Takes out files whose stamps differ and whose bytes do not, and those that are changing."""
        groups = _by_hashes((entry for entry in wanted if entry[1]["comparable"]), lambda entry: entry[0])
        questions = (
            ({"files": [item for item, _ in group], "hashes": [found["have"] for _, found in group]}, b"")
            for group in groups
        )
        left, arrivals = [entry for entry in wanted if not entry[1]["comparable"]], []
        for group, reply in zip(groups, source("compare", questions), strict=True):
            for entry, same in zip(
                group, _one_each(reply.result, list[bool | None], len(group)), strict=True
            ):
                if same is False:
                    left.append(entry)
                else:
                    arrivals.append(_arrival(entry, "unchanged" if same else "abandoned", entry[1]["have"]))
        self._place(arrivals)
        return left

    def _place(self, arrivals: Iterable[Arrival]) -> None:
        groups = list(items.batches(arrivals, lambda _: 1, 1000))
        questions = (({"pieces": [], "sent": [], "arrivals": group}, b"") for group in groups)
        for group, reply in zip(groups, self._sink("write", questions), strict=True):
            self._note(group, reply)

    def _note(self, arrivals: list[Arrival], reply: Reply) -> None:
        taken = set(conform(reply.result, list[str]))
        for arrival in arrivals:
            path = arrival["item"]["path"]
            if path in taken:
                self.kept.add(path)
            elif arrival["how"] != "abandoned":
                self.done[path] = arrival["item"]
                if arrival["how"] != "unchanged":
                    self.copied.add(path)

    def _send(self, source: End, wanted: list[Wanted]) -> None:
        by_path = {entry[0]["path"]: entry for entry in wanted}
        hashes: dict[str, list[str]] = {path: [] for path in by_path}
        changed: set[str] = set()
        asked: deque[list[Piece]] = deque()
        written: deque[tuple[list[Piece], list[Arrival]]] = deque()

        def pieces() -> Iterator[Piece]:
            for item, standing in wanted:
                have = iter(standing["have"])
                for offset in range(0, item["size"] or 1, PIECE_BYTES):
                    if item["path"] in changed:
                        break
                    yield Piece(item=item, offset=offset, hash=next(have, None))

        def reads() -> Iterator[Question]:
            for batch in items.batches(
                pieces(), lambda p: items.size_of(p) + _FILE_OVERHEAD_BYTES, PIECE_BYTES
            ):
                asked.append(batch)
                yield {"pieces": batch}, b""

        def writes() -> Iterator[Question]:
            for reply in source("read", reads()):
                batch = asked.popleft()
                good, sent, arrivals = [], [], []
                for piece, found in zip(
                    batch, _one_each(reply.result, list[str | None], len(batch)), strict=True
                ):
                    path = piece["item"]["path"]
                    if found is None:
                        changed.add(path)
                        continue
                    sent.append(found != piece["hash"])
                    piece["hash"] = found
                    good.append(piece)
                    hashes[path].append(found[:64])
                    if piece["item"]["size"] <= PIECE_BYTES:
                        arrivals.append(_arrival(by_path[path], "inline", hashes[path]))
                self.bytes_sent += len(reply.payload)
                written.append((good, arrivals))
                yield {"pieces": good, "sent": sent, "arrivals": arrivals}, reply.payload

        done, total = 0, sum(item["size"] for item, _ in wanted)
        for reply in self._sink("write", writes()):
            stored, arrivals = written.popleft()
            self._note(arrivals, reply)
            # Replies come in order, so with a large file's last piece all the others are written too.
            self._place(
                _arrival(by_path[path], "partial", hashes[path])
                for piece in stored
                if 0 < piece["offset"] >= piece["item"]["size"] - PIECE_BYTES
                and (path := piece["item"]["path"]) not in changed
            )
            done += sum(map(items.size_of, stored))
            self._progress(done, total)
        self._place(_arrival(by_path[path], "abandoned") for path in changed)
