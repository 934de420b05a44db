"""How trials are judged: which count, which is best, and which failed the same way."""

from __future__ import annotations

from collections.abc import Iterable

from orchestrator.protocol.records import State
from orchestrator.protocol.views import Run

PRUNED = "pruned"
DEADLINE = "the sweep's deadline"
NO_METRIC = "no-metric"


def is_sound(run: Run, metric: str | None) -> bool:
    """It succeeded, kept all its threads, did not diverge, and has a finite value if one is wanted."""
    dead = any(alert["kind"] in ("thread-died", "nan-loss") for alert in run["alerts"])
    return run["state"] == "succeeded" and not dead and (metric is None or run["value"] is not None)


def failure_of(run: Run, metric: str | None) -> tuple[str, str] | None:
    """A failed trial's kind and fingerprint. None if it is sound, unfinished, pruned, or was told to stop."""
    alerts = [alert["kind"] for alert in run["alerts"]]
    if run["state"] in ("queued", "running") or is_sound(run, metric):
        return None
    if run["state"] == "stopped":
        reason = run["stop_reason"] or ""
        if reason.startswith("timeout"):
            return "timeout", "timeout"
        if reason not in alerts:
            return None
        if not run["diagnosis"] or run["diagnosis"]["kind"] == "unknown":
            return reason, reason
    if verdict := run["diagnosis"]:
        return verdict["kind"], verdict["fingerprint"] or f"{verdict['kind']} {run['exit_code']}"
    if run["state"] == "succeeded":
        kind = next((kind for kind in ("thread-died", "nan-loss") if kind in alerts), NO_METRIC)
        return kind, kind
    return ("lost", "lost") if run["state"] == "lost" else ("unknown", f"unknown {run['exit_code']}")


def best_of(runs: Iterable[Run], metric: str | None, maximize: bool) -> Run | None:
    sound = [run for run in runs if metric and is_sound(run, metric)]
    return (max if maximize else min)(sound, key=lambda run: run["value"] or 0, default=None)


def overall(states: Iterable[State]) -> State:
    """The state of a whole, from those of its parts."""
    found = set(states)
    if found & {"queued", "running"}:
        return "queued" if found == {"queued"} else "running"
    order: tuple[State, ...] = ("failed", "lost", "stopped")
    return next((state for state in order if state in found), "succeeded")
