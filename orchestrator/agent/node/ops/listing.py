"""Lists of runs, for `ps` and the dashboard."""

from __future__ import annotations

import contextlib
import itertools
import os
from typing import Any

from orchestrator.agent.container.lines import read_at
from orchestrator.agent.node import history, lifecycle
from orchestrator.agent.node.node import Node
from orchestrator.agent.watcher import wait_until
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.files import read_bytes
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.parallel import each
from orchestrator.protocol.records import Record, has_ended, is_underway
from orchestrator.protocol.references import RUNS, Who
from orchestrator.protocol.server import operation
from orchestrator.protocol.views import Run, view

_PAGE = 2000
_LIVE_SECONDS = 2.0


def _looked_at(node: Node, records: list[Record], insist: bool) -> list[Run]:
    underway = [record for record in records if is_underway(record)]
    looks = each(lambda record: lifecycle.observe(node, record, insist=insist), underway)
    seen = {
        record["id"]: view(record, stale=True) if isinstance(look, OrchestratorError) else view(look)
        for record, look in zip(underway, looks)
    }
    return [seen.get(record["id"]) or view(record) for record in records]


def _unreadable(node: Node) -> list[str]:
    return [
        f"The record {path} is damaged, or from a newer version." for path in node.state.runs.unreadable()
    ]


@operation
def current(node: Node, who: Who, recent: int, have_endings: list[str]) -> Reply:
    """Every unfinished run, and this owner's latest in this project.

    The payload has the ends of their logs.
    """
    node.revive()
    records = {record["id"]: record for record in node.state.runs.active() if not has_ended(record)}
    finished = (run_id for run_id, _ in history.of(node.state, who, RUNS) if run_id not in records)
    endings = {}
    for run_id in itertools.islice(finished, recent):
        if record := node.state.runs.find(run_id):
            records[run_id] = record
            with contextlib.suppress(FileNotFoundError):
                if run_id not in have_endings:
                    endings[run_id] = read_bytes(node.state.log_ending(run_id))
    runs = _looked_at(node, list(records.values()), insist=True)
    sizes = {run_id: len(data) for run_id, data in endings.items()}
    return Reply({"runs": runs, "problems": _unreadable(node), "endings": sizes}, b"".join(endings.values()))


@operation
def page(node: Node, after: str) -> dict[str, Any]:
    """Every run, a page at a time in the order of their ids. The first page has the unfinished ones too."""
    node.revive()
    cursor = node.state.cursor()
    runs = [] if after else _looked_at(node, node.state.runs.active(), insist=False)
    ids = sorted(run_id for run_id in node.state.runs.finished_ids() if run_id > after)
    problems = [] if after else _unreadable(node)
    for run_id in ids[:_PAGE]:
        try:
            runs.append(view(node.state.runs.get(run_id)))
        except OrchestratorError as error:
            problems.append(error.message)
    return {
        "runs": runs,
        "problems": problems,
        "next": ids[_PAGE - 1] if len(ids) > _PAGE else None,
        "cursor": cursor,
    }


@operation
def changes(node: Node, cursor: int, wait: float) -> dict[str, Any]:
    """Waits for records to change. Running jobs are in every reply, for their latest metrics."""
    state = node.state
    node.revive()
    live = any(map(is_underway, state.runs.active()))
    end = wait_until(state.cursor, cursor.__ne__, state.changes, min(wait, _LIVE_SECONDS) if live else wait)
    start = cursor if cursor <= end else 0  # the journal may have been lost
    data = read_at(state.journal, start, 1 << 15)
    data = data[: data.rfind(b"\n") + 1]
    ids = {
        *os.fsdecode(data).split(),
        *(record["id"] for record in state.runs.active() if is_underway(record)),
    }
    found = {run_id: state.runs.find(run_id) for run_id in ids}
    return {
        "runs": _looked_at(node, [record for record in found.values() if record], insist=False),
        "gone": [run_id for run_id, record in found.items() if not record],
        "cursor": start + len(data),
    }


@operation
def ending(node: Node, run: str, who: Who) -> Reply:
    """The end of a finished run's log, as the node kept it."""
    run_id = history.run_id(node.state, run, who)
    with contextlib.suppress(FileNotFoundError):
        return Reply(run_id, read_bytes(node.state.log_ending(run_id)))
    return Reply(None)
