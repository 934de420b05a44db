"""A sweep's trials. They become runs a few at a time, so a huge sweep does not burden the queue."""

from __future__ import annotations

import contextlib
import copy
import time

from orchestrator.agent.node import history
from orchestrator.agent.node.state import NodeState, append_line
from orchestrator.protocol.batches import Batch, Search, derived_id, fill_in
from orchestrator.protocol.files import read_bytes
from orchestrator.protocol.records import Record, Trial

Attempt = tuple[int, int]  # a trial's number, and its round


def parts_of(sweep: Batch) -> tuple[Search, Record]:
    assert sweep["search"] and sweep["template"]
    return sweep["search"], sweep["template"]


def run_id(sweep: Batch, attempt: Attempt) -> str:
    return derived_id(sweep["id"], *attempt)


def created(state: NodeState, sweep: Batch) -> list[Attempt]:
    with contextlib.suppress(FileNotFoundError):
        rows = [line.split() for line in read_bytes(f"{state.trials}/{sweep['id']}").splitlines()]
        return [(int(row[0]), int(row[1])) for row in rows if len(row) == 3]
    return []


def to_create(state: NodeState, sweep: Batch) -> list[Attempt]:
    done = set(created(state, sweep))
    repeats = [(number, again) for number, again in sweep["redo"]]
    wanted = repeats + [(number, 0) for number in parts_of(sweep)[0]["numbers"]]
    return [attempt for attempt in wanted if attempt not in done]


def current(state: NodeState, sweep: Batch) -> dict[int, Record]:
    """The latest run of each trial that has one."""
    rounds = dict(sorted(created(state, sweep)))
    found = {number: state.runs.find(run_id(sweep, (number, again))) for number, again in rounds.items()}
    return {number: record for number, record in found.items() if record}


def known_params(state: NodeState, sweep: Batch, attempt: Attempt) -> dict[str, str] | None:
    """None if the search has yet to choose them."""
    search, (number, again) = parts_of(sweep)[0], attempt
    if search["params"]:
        return search["params"][search["numbers"].index(number)]
    earlier = state.runs.find(run_id(sweep, (number, again - 1))) if again else None
    return earlier["trial"]["params"] if earlier and earlier["trial"] else None


def create(state: NodeState, sweep: Batch, attempt: Attempt, params: dict[str, str]) -> None:
    search, template = parts_of(sweep)
    record = copy.deepcopy(template)
    record["job"]["command"] = [fill_in(word, params) for word in record["job"]["command"]]
    record["job"]["env"] = {name: fill_in(value, params) for name, value in record["job"]["env"].items()}
    record.update(
        {
            "id": run_id(sweep, attempt),
            "name": f"{sweep['name'] or sweep['id']}-{attempt[0]}",
            "created": time.time(),
            "parent": sweep["id"],
            "trial": Trial(
                sweep=sweep["id"],
                number=attempt[0],
                params=params,
                round=attempt[1],
                limit=search["max_parallel"],
            ),
        }
    )
    with state.lock():
        if not state.runs.exists(record["id"]):
            history.add(state, record, "trial")
            state.runs.save(record)
        append_line(f"{state.trials}/{sweep['id']}", f"{attempt[0]} {attempt[1]} {record['id']}")
