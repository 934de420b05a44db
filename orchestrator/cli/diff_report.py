"""Two runs, side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from orchestrator.cli.terminal import Cell, show, show_table
from orchestrator.client.phrases import PATCH_COLOURS, STATE_COLOURS, number
from orchestrator.client.results.comparison import Diff
from orchestrator.protocol.records import Value
from orchestrator.protocol.views import Run

_WIDEST_CELL = 44


def _rows(prefix: str, pairs: Mapping[str, Sequence[Value | None]]) -> list[list[Cell]]:
    rows: list[list[Cell]] = []
    for name, pair in pairs.items():
        first, second = ("-" if value is None else number(value) or "''" for value in pair)
        rows.append([(f"{prefix}{name}", "dim"), first, second])
    return rows


def _failure(run: Run, fingerprint: str | None) -> str | None:
    return " ".join(filter(None, (run["diagnosis"] and run["diagnosis"]["kind"], fingerprint))) or None


def _state(run: Run) -> Cell:
    status = f" {run['exit_code']}" if run["state"] == "failed" else ""
    return run["state"] + status, STATE_COLOURS[run["state"]]


def show_diff(diff: Diff, patches: bool) -> None:
    runs = (diff["first"], diff["second"])
    failures = [_failure(run, mark) for run, mark in zip(runs, diff["fingerprints"], strict=True)]
    rows = [
        *_rows("", {"failure": failures} if any(failures) else {}),
        *_rows("", diff["settings"]),
        *_rows("env ", diff["env"]),
        *_rows("package ", diff["packages"]),
        *_rows("metric ", diff["metrics"]),
    ]
    # A long command would push every other row's second column off the screen.
    long = [row for row in rows if len(row[1]) > _WIDEST_CELL]
    titles: list[Cell] = [(run["id"] + (f" ({run['name']})" if run["name"] else ""), "bold") for run in runs]
    head: list[list[Cell]] = [[("run", "dim"), *titles], [("state", "dim"), *map(_state, runs)]]
    show_table(None, [*head, *(row for row in rows if row not in long)])
    for label, first, second in long:
        show()
        show(label)
        show(("- ", "red"), first)
        show(("+ ", "green"), second)
    show()
    if diff["same_failure"] is not None:
        show("Both failed the same way." if diff["same_failure"] else "They failed in different ways.")
    parts = {
        "code": diff["code"],
        "command": diff["settings"].get("command"),
        "environment": diff["env"],
        "packages": diff["packages"],
    }
    if same := [name for name, found in parts.items() if not found and name not in diff["not_compared"]]:
        show(f"The same: {', '.join(same)}.")
    for name, reason in diff["not_compared"].items():
        show((f"Not compared: {name}. {reason}", "yellow"))
    show_table(None, [[(change["change"], "dim"), change["path"]] for change in diff["code"]])
    for patch in filter(None, (change["patch"] for change in diff["code"] if patches)):
        show()
        for index, line in enumerate(patch.split("\n")[:-1]):
            show((line, "bold" if index < 2 else PATCH_COLOURS.get(line[:1])))
