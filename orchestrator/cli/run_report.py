"""Runs, in words and tables."""

from __future__ import annotations

import shlex
from typing import Any

from orchestrator.cli.terminal import Cell, show_table
from orchestrator.client.phrases import duration, facts, number, state_label
from orchestrator.protocol.views import Run


def is_run(found: dict[str, Any]) -> bool:
    """As opposed to a sweep or a playbook, which the same names and ids can find."""
    return "command" in found


def ending(run: Run) -> str:
    verbs = {
        "failed": f"failed with status {run['exit_code']}",
        "stopped": f"was stopped ({run['stop_reason']})",
        "lost": "was lost",
    }
    took = f" after {duration(run)}" if duration(run) else ""
    kinds = ", ".join(alert["kind"] for alert in run["alerts"])
    alerts = f" It raised alerts: {kinds}." if kinds else ""
    return f"Run {run['id']} {verbs.get(run['state'], run['state'])}{took}.{alerts}"


def _news(run: Run) -> str:
    if run["diagnosis"]:
        return run["diagnosis"]["kind"]
    latest = run["latest"]
    names = [name for name in ("step", "loss") if name in latest] or list(latest)[:2]
    return " ".join(f"{name}={number(latest[name])}" for name in names)


def show_runs(runs: list[Run]) -> None:
    several_owners = len({run["owner"] for run in runs}) > 1
    rows: list[list[Cell]] = [
        [
            run["id"],
            run["name"] or "",
            run["owner"] if several_owners else "",
            run["target"],
            state_label(run),
            str(len(run["gpus"]) or ""),
            duration(run),
            _news(run),
            (run["queue_reason"], "yellow") if run["queue_reason"] else shlex.join(run["command"]),
        ]
        for run in runs
    ]
    show_table(["ID", "NAME", "OWNER", "TARGET", "STATE", "GPUS", "TIME", "LATEST", "COMMAND"], rows)


def show_run(run: Run) -> None:
    show_table(None, [[(label, "dim"), value] for label, value in facts(run)])
