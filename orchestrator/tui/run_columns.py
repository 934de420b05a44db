"""A run as a row: what each column shows, and how it sorts."""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Container

from orchestrator.client.phrases import STATE_COLOURS, duration, number
from orchestrator.protocol.curves import main_metric
from orchestrator.protocol.units import format_duration
from orchestrator.protocol.views import Run, is_finished
from orchestrator.tui.board import Board
from orchestrator.tui.text import Piece, gauge, name_of, sparkline
from orchestrator.tui.widgets.table import Column

# So that states differ without colour too.
SIGNS = {"running": "●", "queued": "○", "failed": "✗", "lost": "?", "stopped": "■", "succeeded": "✓"}
_NEWS_NEEDS = 118
_STATE_ORDER = {state: rank for rank, state in enumerate(SIGNS)}


def state_cell(state: str) -> Piece:
    return f"{SIGNS[state]} {state}", STATE_COLOURS[state]


def staleness(board: Board, run: Run) -> str:
    """In its largest unit only, such as `3m ago`."""
    age = board.age(run)
    return "stale" if age is None else re.sub(r"(?<=\D)\d.*", "", format_duration(age)) + " ago"


def searchable(run: Run) -> str:
    fields = (
        run["id"],
        run["name"],
        run["owner"],
        run["target"],
        run["state"],
        run["sweep"],
        *run["command"],
    )
    verdict = run["diagnosis"] or {"kind": None, "message": None}
    alerts = (alert["kind"] for alert in run["alerts"])
    return " ".join(filter(None, (*fields, *alerts, verdict["kind"], verdict["message"]))).lower()


def newest_first(run: Run) -> tuple[bool, float]:
    return is_finished(run), -run["created"]


def _longest_first(run: Run) -> float:
    return run["started"] - (run["ended"] or time.time()) if run["started"] else 0


def _by_metric(run: Run) -> tuple[bool, str, float]:
    """Runs without a number come last."""
    name = main_metric(list(run["latest"]))
    if not name or isinstance(run["latest"][name], str):
        return True, "", 0
    return False, name, float(run["latest"][name])


def _metric(run: Run) -> list[Piece]:
    if not (name := main_metric(list(run["latest"]))):
        return []
    value = run["latest"][name]
    return [(f"{name[-8:]} ", "dim"), (value, "red") if isinstance(value, str) else f"{value:.4g}"]


def trouble_of(run: Run) -> list[Piece]:
    """What most needs saying about a run, if anything does."""
    said: list[Piece] = [(f"⚠ {alert['kind']} ", "yellow") for alert in run["alerts"]]
    if (verdict := run["diagnosis"]) and verdict["kind"] != "none":
        error = ": ".join(filter(None, (verdict["exception"], verdict["message"])))
        return [*said, (verdict["kind"], "red"), f" {error}"]
    reason = run["queue_reason"] or run["stop_reason"] or run["note"]
    if not reason and run["state"] == "failed":
        reason = f"exit status {run['exit_code']}"
    return [*said, (reason, STATE_COLOURS[run["state"]])] if reason else said


def run_columns(board: Board, marked: Container[str]) -> list[Column[Run]]:
    def identity(run: Run, width: int) -> list[Piece]:
        tint = "red" if run["state"] == "failed" else None
        mark: list[Piece] = [("◆ ", "magenta")] if run["id"] in marked else []
        return [*mark, (name_of(run), tint)]

    def state(run: Run, width: int) -> list[Piece]:
        if run["stale"]:
            return [(f"{SIGNS[run['state']]} {run['state']}", "dim")]
        if run["alerts"] and run["state"] in ("running", "succeeded"):
            return [(f"⚠ {run['state']}", "yellow")]
        return [state_cell(run["state"])]

    def clock(run: Run, width: int) -> list[Piece]:
        return [(staleness(board, run), "yellow")] if run["stale"] else [duration(run)]

    def share_done(run: Run) -> float | None:
        trend = board.trends.get(run["id"])
        return trend["progress"] if trend and run["state"] != "succeeded" else None

    def progress(run: Run, width: int) -> list[Piece]:
        if (share := share_done(run)) is not None:
            return [*gauge(share, width - 5, STATE_COLOURS[run["state"]]), f"{share:.0%}".rjust(5)]
        return [(f"step {number(run['latest']['step'])}", "dim")] if "step" in run["latest"] else []

    def trend(run: Run, width: int) -> list[Piece]:
        found = board.trends.get(run["id"])
        return [(sparkline(found["values"], width), "blue")] if found and len(found["values"]) > 1 else []

    def news(run: Run, width: int) -> list[Piece]:
        return trouble_of(run) or [(shlex.join(run["command"]), "dim")]

    def pressing_news(run: Run, width: int) -> list[Piece]:
        """With no room for a column of its own, it matters more than the metrics."""
        pressing = run["alerts"] or run["state"] in ("queued", "failed", "lost")
        return trouble_of(run) if pressing and width < _NEWS_NEEDS else []

    return [
        Column("RUN", 15, identity, grow=3, order=name_of),
        Column("ID", 10, lambda run, _: [(run["id"], "dim")], needs=150),
        Column("STATE", 11, state, order=lambda run: _STATE_ORDER[run["state"]]),
        Column("OWNER", 5, lambda run, _: [run["owner"]], grow=1, order=lambda run: run["owner"]),
        Column("TARGET", 8, lambda run, _: [run["target"]], needs=100, order=lambda run: run["target"]),
        Column("GPUS", 4, lambda run, _: [str(len(run["gpus"]) or "")], needs=140, right=True),
        Column("TIME", 7, clock, right=True, order=_longest_first),
        Column("PROGRESS", 9, progress, grow=1, spill=pressing_news),
        Column("METRIC", 12, lambda run, _: _metric(run), grow=1, order=_by_metric),
        Column("TREND", 6, trend, grow=1),
        Column("NEWS", 18, news, grow=10, needs=_NEWS_NEEDS),
    ]
