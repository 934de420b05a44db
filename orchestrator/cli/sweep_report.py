"""Sweeps and playbooks as tables, and a sweep as CSV."""

from __future__ import annotations

import csv
import io
import re
import sys
from typing import TextIO

from orchestrator.cli.terminal import Cell, show, show_table
from orchestrator.client.phrases import STATE_COLOURS, number, printable
from orchestrator.client.sweep_reports import Playbook, Sweep, TrialReport, leaderboard, parameter_names
from orchestrator.protocol.units import counted

_SHOWN_TRIALS = 40


def remark(trial: TrialReport) -> str:
    return trial["failure"] or trial["stop_reason"] or ""


def summary(sweep: Sweep) -> str:
    good = sum(trial["sound"] for trial in sweep["trials"])
    aim = "Maximizing" if sweep["maximize"] else "Minimizing"
    goal = f"{aim} {sweep['metric']}. " if sweep["metric"] else ""
    tally = f"{good} of {counted(len(sweep['trials']), 'trial')} good, {sweep['gpu_hours']:.2f} GPU-hours."
    note = f" Cut short: {sweep['note'].rstrip('.')}." if sweep["note"] else ""
    stale = " A node does not answer, so its trials are missing." if sweep["stale"] else ""
    return goal + tally + note + stale


def show_sweep(sweep: Sweep) -> None:
    show(
        f"Sweep {sweep['name'] or ''} ({sweep['id']}): ",
        (sweep["state"], STATE_COLOURS[sweep["state"]]),
        f". {summary(sweep)}",
    )
    names, ranked = parameter_names(sweep), leaderboard(sweep)
    shown = ranked[: _SHOWN_TRIALS if sys.stdout.isatty() else None]
    rows: list[list[Cell]] = [
        [
            str(place) if trial["sound"] and sweep["metric"] else "",
            f"{sweep['name'] or sweep['id']}-{trial['number']}",
            trial["run"] or "-",
            (trial["state"], STATE_COLOURS[trial["state"]]),
            (number(trial["value"]), "bold" if trial == sweep["best"] else None),
            *(number(trial["params"].get(name)) for name in names),
            remark(trial),
        ]
        for place, trial in enumerate(shown, 1)
    ]
    show_table(["RANK", "NAME", "RUN", "STATE", sweep["metric"] or "", *names, "NOTE"], rows)
    if hidden := len(ranked) - len(shown):
        show((f"and {hidden:,} more; --csv and --html have them all", "dim"))
    if sweep["failures"]:
        show("\n", ("Failures", "bold"))
    for group in sweep["failures"]:
        show(
            f"{group['count']:>4} x ",
            (group["kind"], "red"),
            f"  {(group['message'] or '')[:120]}",
            (f"  (orchestrator why {group['runs'][0]})", "dim"),
        )


def show_playbook(playbook: Playbook, to: TextIO | None = None) -> None:
    if playbook["id"]:
        show(
            f"Playbook {playbook['name']} ({playbook['id']}): ",
            (playbook["state"], STATE_COLOURS[playbook["state"]]),
            to=to,
        )
    rows: list[list[Cell]] = [
        [
            f"{position:>3}",
            step["verb"].replace("_", " "),
            step["name"] or "",
            step["id"] or "",
            (step["state"] if playbook["id"] else "", STATE_COLOURS[step["state"]]),
            step["detail"],
        ]
        for position, step in enumerate(playbook["steps"], 1)
    ]
    show_table(None, rows, to=to)


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    return printable(f"'{value}" if re.match(r"\s*[-=+@]|[\t\r]", value) else value)


def as_csv(sweep: Sweep) -> str:
    names, text = parameter_names(sweep), io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    header = ["trial", "run", "state", "good", sweep["metric"] or "value", *names]
    table.writerow(map(_cell, [*header, "target", "gpu_hours", "note"]))
    for trial in leaderboard(sweep):
        outcome = [trial["number"], trial["run"], trial["state"], trial["sound"], trial["value"]]
        settings = [trial["params"].get(name) for name in names]
        rest = [trial["target"], round(trial["gpu_hours"], 4), remark(trial)]
        table.writerow(map(_cell, [*outcome, *settings, *rest]))
    return text.getvalue()
