"""Runs, in words and tables."""

from __future__ import annotations

import shlex
import time

from orchestrator.cli.terminal import Cell, show_table
from orchestrator.protocol.records import Value
from orchestrator.protocol.units import format_duration
from orchestrator.protocol.views import Run

STATE_COLOURS = {
    "queued": "yellow",
    "running": "cyan",
    "succeeded": "green",
    "failed": "red",
    "lost": "magenta",
    "stopped": "dim",
}


def number(value: Value | None) -> str:
    return "" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)


def moment(seconds: float | None) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if seconds else ""
    except (OverflowError, OSError, ValueError):
        return "?"


def _duration(run: Run) -> str:
    return (
        format_duration((run["ended"] or time.time()) - run["started"])
        if run["started"] and run["state"] != "lost"
        else ""
    )


def _state(run: Run) -> Cell:
    text = run["state"] + (f" {run['exit_code']}" if run["state"] == "failed" else "")
    marks = [*(["stale"] if run["stale"] else []), *(alert["kind"] for alert in run["alerts"])]
    colour = "yellow" if marks and run["state"] != "failed" else STATE_COLOURS[run["state"]]
    return text + (f" ({', '.join(marks)})" if marks else ""), colour


def ending(run: Run) -> str:
    verbs = {
        "failed": f"failed with status {run['exit_code']}",
        "stopped": f"was stopped ({run['stop_reason']})",
        "lost": "was lost",
    }
    took = f" after {_duration(run)}" if _duration(run) else ""
    alerts = (
        f" It raised alerts: {', '.join(alert['kind'] for alert in run['alerts'])}." if run["alerts"] else ""
    )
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
            _state(run),
            str(len(run["gpus"]) or ""),
            _duration(run),
            _news(run),
            (run["queue_reason"], "yellow") if run["queue_reason"] else shlex.join(run["command"]),
        ]
        for run in runs
    ]
    show_table(["ID", "NAME", "OWNER", "TARGET", "STATE", "GPUS", "TIME", "LATEST", "COMMAND"], rows)


def show_run(run: Run) -> None:
    git, verdict = run["git"], run["diagnosis"]
    commit = (
        f", commit {git['commit'][:10]}{' with changes' if git['dirty'] else ''}"
        if git and git["commit"]
        else ""
    )
    rows: list[tuple[str, Cell | None]] = [
        ("run", run["id"] + (f" ({run['name']})" if run["name"] else "")),
        ("state", _state(run)),
        ("queued", run["queue_reason"]),
        ("stopped", run["stop_reason"]),
        ("note", run["note"]),
        *((f"alert {alert['kind']}", alert["detail"]) for alert in run["alerts"]),
        ("diagnosis", verdict and f"{verdict['kind']}: {verdict['message'] or verdict['exception'] or ''}"),
        ("command", shlex.join(run["command"])),
        ("owner", run["owner"]),
        ("target", run["target"]),
        *(("gpu", f"{uuid} {name}") for uuid, name in zip(run["gpus"], run["gpu_names"], strict=False)),
        ("driver", run["driver"]),
        ("project", "/".join(filter(None, (run["project"], run["subfolder"])))),
        ("snapshot", run["snapshot"][:12] + commit),
        *(("env", f"{name}={value}") for name, value in run["env"].items()),
        ("secrets", ", ".join(run["secrets"])),
        ("sweep", run["sweep"]),
        ("attempt", str(run["attempt"]) if run["attempt"] > 1 else None),
        ("submitted", moment(run["created"])),
        ("ran", _duration(run) and f"{_duration(run)}, from {moment(run['started'])}"),
        ("latest", " ".join(f"{name}={number(value)}" for name, value in run["latest"].items())),
    ]
    show_table(None, [[(label, "dim"), value] for label, value in rows if value])
