"""An index of everything ever submitted, a line each, so that a name is found without opening records."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator

from orchestrator.agent.node.state import NodeState, append_line
from orchestrator.protocol.errors import NotFound
from orchestrator.protocol.files import read_bytes
from orchestrator.protocol.records import Identity, is_over
from orchestrator.protocol.references import RUNS, Kind, Match, Who, choose

_MAX_MATCHES = 5


def _fields(*values: str | None) -> str:
    return json.dumps(values)[1:-1]


def add(state: NodeState, item: Identity, kind: Kind) -> None:
    append_line(state.history, f"[{_fields(item['id'], kind, item['owner'], item['project'], item['name'])}]")


def _newest_first(state: NodeState, needle: str, kinds: list[Kind]) -> Iterator[tuple[str, Kind]]:
    try:
        text = read_bytes(state.history)
    except FileNotFoundError:
        return
    end, seen = len(text), set()
    while (at := text.rfind(needle.encode(), 0, end)) >= 0:
        end = text.rfind(b"\n", 0, at) + 1
        with contextlib.suppress(ValueError, TypeError):
            item_id, kind, *_ = json.loads(text[end : text.find(b"\n", at)])
            shelf = state.runs if kind in ("run", "trial") else state.batches
            if kind in kinds and item_id not in seen and shelf.exists(item_id):
                seen.add(item_id)
                yield item_id, kind


def of(state: NodeState, who: Who | None, kinds: list[Kind]) -> Iterator[tuple[str, Kind]]:
    """This owner's in this project, or everyone's, newest first."""
    return _newest_first(state, f", {_fields(who['owner'], who['project'])}, " if who else '["', kinds)


def _is_unfinished(state: NodeState, item_id: str) -> bool:
    record = state.runs.find(item_id) if state.runs.is_active(item_id) else None
    return not is_over(record) if record else state.batches.is_active(item_id)


def _candidates(
    state: NodeState, reference: str, who: Who, kinds: list[Kind], live: bool
) -> Iterator[tuple[str, Kind, int]]:
    if reference == "last":
        deliberate: list[Kind] = [kind for kind in kinds if kind != "trial"]
        latest = next(of(state, who, deliberate), None) or next(of(state, who, kinds), None)
        if latest:
            yield (*latest, 1)
        return
    if "run" in kinds and reference.isalnum() and state.runs.exists(reference):
        yield reference, "run", 0
        return
    needle = f", {_fields(who['owner'], who['project'], reference)}]"
    unfinished = (found for found in _newest_first(state, needle, kinds) if _is_unfinished(state, found[0]))
    if named := (live and next(unfinished, None)) or next(_newest_first(state, needle, kinds), None):
        yield (*named, 1)
    elif re.fullmatch("[0-9a-f]+", reference.lower()):
        for count, (item_id, kind) in enumerate(_newest_first(state, f'["{reference.lower()}', kinds), 1):
            yield item_id, kind, 0 if item_id == reference else 2
            if count == _MAX_MATCHES:
                return


def find(state: NodeState, reference: str, who: Who, kinds: list[Kind], live: bool = False) -> list[Match]:
    """With `live`, a name means the latest that is unfinished, if there is one."""
    matches = []
    for item_id, kind, rank in _candidates(state, reference, who, kinds, live):
        item = state.runs.find(item_id) or state.batches.find(item_id)
        matches.append(Match(id=item_id, kind=kind, rank=rank, created=item["created"] if item else 0))
    return matches


def run_id(state: NodeState, reference: str, who: Who) -> str:
    matches = find(state, reference, who, RUNS)
    if not matches and (batches := find(state, reference, who, ["sweep", "playbook"])):
        other = batches[0]
        best = f", or {reference}:best" if other["kind"] == "sweep" else ""
        raise NotFound(
            f"{reference} is a {other['kind']}, not a run.",
            f"Name one of the runs that `orchestrator show {reference}` lists{best}.",
        )
    return choose(matches, reference)["id"]
