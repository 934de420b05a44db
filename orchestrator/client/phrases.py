"""Runs and diagnoses in words, the same on the command line and in the dashboard."""

from __future__ import annotations

import shlex
import time

from orchestrator.client.diagnoses import Diagnosis, Finding
from orchestrator.client.sources import Statement
from orchestrator.protocol.records import Value
from orchestrator.protocol.units import format_duration
from orchestrator.protocol.views import Run

Tinted = tuple[str, str | None]  # text, and perhaps its colour
STATE_COLOURS = {
    "queued": "yellow",
    "running": "cyan",
    "succeeded": "green",
    "failed": "red",
    "lost": "magenta",
    "stopped": "dim",
}
PATCH_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
CONTROL_SEQUENCE = (
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])?"
    r"|[\x00-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]"
)
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if code not in (9, 10)}
_CONTROLS |= {code: f"\\u{code:04x}" for code in (*range(0x202A, 0x202F), *range(0x2066, 0x206A))}


def printable(text: str) -> str:
    return text.translate(_CONTROLS).encode(errors="backslashreplace").decode()


def number(value: Value | None) -> str:
    return "" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)


def moment(seconds: float | None) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if seconds else ""
    except (OverflowError, OSError, ValueError):
        return "?"


def duration(run: Run) -> str:
    return (
        format_duration((run["ended"] or time.time()) - run["started"])
        if run["started"] and run["state"] != "lost"
        else ""
    )


def state_label(run: Run) -> Tinted:
    text = run["state"] + (f" {run['exit_code']}" if run["state"] == "failed" else "")
    marks = [*(["stale"] if run["stale"] else []), *(alert["kind"] for alert in run["alerts"])]
    colour = "yellow" if marks and run["state"] != "failed" else STATE_COLOURS[run["state"]]
    return text + (f" ({', '.join(marks)})" if marks else ""), colour


def facts(run: Run) -> list[tuple[str, str | Tinted]]:
    """All that is known of a run, labelled."""
    git, verdict = run["git"], run["diagnosis"]
    commit = (
        f", commit {git['commit'][:10]}{' with changes' if git['dirty'] else ''}"
        if git and git["commit"]
        else ""
    )
    rows: list[tuple[str, str | Tinted | None]] = [
        ("run", run["id"] + (f" ({run['name']})" if run["name"] else "")),
        ("state", state_label(run)),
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
        ("ran", duration(run) and f"{duration(run)}, from {moment(run['started'])}"),
        ("latest", " ".join(f"{name}={number(value)}" for name, value in run["latest"].items())),
    ]
    return [(label, value) for label, value in rows if value]


def where(statement: Statement) -> str:
    return f"{statement['file']}:{statement['line']}" + (
        f" in {statement['function']}" if statement["function"] else ""
    )


def headline(finding: Finding) -> str:
    said = ": ".join(filter(None, (finding["exception"], finding["message"])))
    extras = [
        *([f"rank {finding['rank']}"] if finding["rank"] is not None else []),
        *filter(None, [finding["repeats"]]),
    ]
    return said + (f" ({'; '.join(extras)})" if extras else "")


def comparison(diagnosis: Diagnosis) -> str:
    previous = diagnosis["previous"]
    if not previous or not previous["same_failure"]:
        return ""
    unchanged = previous["same_code"] and previous["same_command"]
    outcome = "the code and command were the same" if unchanged else "the change between them did not fix it"
    return f"Same failure as the previous run, {previous['run']}; {outcome}."
