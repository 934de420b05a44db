"""`rm` and `gc`."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable
from typing import Any, TextIO

import click

from orchestrator.cli import common
from orchestrator.cli.terminal import Cell, say, show, show_json, show_table
from orchestrator.client import Client
from orchestrator.client.cleanup import Removed
from orchestrator.client.phrases import moment, state_label
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.reclaiming import Removal
from orchestrator.protocol.units import counted, format_size

_KINDS = {
    "copies": "working copies of code",
    "code": "snapshots that nothing uses",
    "caches": "compile caches",
    "leftovers": "old agents, and leftovers of interrupted work",
}
_deleting = common.options(
    click.option("--dry-run", is_flag=True, help="Only say what would be freed."),
    click.option("-y", "--yes", is_flag=True, help="Do not ask, even on a terminal."),
    common.any_owner_option,
    common.reporting,
)


def _note(removal: Removal) -> str:
    return f"its working folder stays with run {removal['files_with']}" if removal["files_with"] else ""


def _show_at_stake(client: Client, removals: list[Removal], target: str | None, to: TextIO) -> None:
    """Runs that still exist, largest first, with enough of each to recognise it."""
    runs = {run["id"]: run for run in client.ps(all=True, target=target)} if removals else {}
    rows: list[list[Cell]] = []
    for removal in sorted(removals, key=lambda removal: -removal["bytes"]):
        about: list[Cell] = [""] * 5
        if run := runs.get(removal["id"]):
            owner = "" if run["owner"] == client.owner else run["owner"]
            ended = moment(run["ended"])[:16]
            about = [run["name"] or "", owner, state_label(run), ended, shlex.join(run["command"])]
        rows.append([format_size(removal["bytes"]), removal["id"], _note(removal), *about])
    show_table(["SIZE", "RUN", "NOTE", "NAME", "OWNER", "STATE", "ENDED", "COMMAND"], rows, to=to)


def _confirm(client: Client, target: str | None, rehearse: Callable[[], Removed]) -> None:
    """Only a person is asked, and only if something that a job wrote is at stake."""
    if sys.stdin.isatty() and sys.stderr.isatty():
        removed = rehearse()["removed"]
        if size := sum(removal["output_bytes"] for removal in removed):
            _show_at_stake(client, removed, target, sys.stderr)
            which = f"run {removed[0]['id']}" if len(removed) == 1 else counted(len(removed), "run")
            if not click.confirm(f"Delete {which}, with {format_size(size)} of outputs?", err=True):
                raise OrchestratorError("Nothing was deleted.")


def _show_removed(client: Client, target: str | None, done: Removed, more: list[list[Cell]]) -> None:
    rows: list[list[Cell]] = []
    if done["dry_run"]:
        _show_at_stake(client, done["removed"], target, sys.stdout)
    else:
        for removal in done["removed"]:
            words = "; ".join(filter(None, (f"run {removal['id']}", _note(removal))))
            rows.append([format_size(removal["bytes"]), words])
    show_table(None, rows + more)
    show(f"{'Would free' if done['dry_run'] else 'Freed'} {format_size(done['bytes'])}.")


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...", shell_complete=common.complete_run)
@_deleting
def rm(runs: tuple[str, ...], dry_run: bool, yes: bool, as_json: bool, **given: Any) -> None:
    """Delete finished runs, with their logs and outputs.

    A sweep or playbook takes its runs with it. On a terminal, it asks before deleting outputs.

    \b
      orchestrator pull base && orchestrator rm base
    """
    client, target = common.client(), given["target"]
    if not (yes or dry_run):
        # `last` must mean the same run before and after the question.
        runs = tuple(client.show(run, target=target)["id"] if run == "last" else run for run in runs)
        _confirm(client, target, lambda: client.rm(*runs, dry_run=True, **given))
    done = client.rm(*runs, dry_run=dry_run, **given)
    if as_json:
        show_json(done)
    else:
        _show_removed(client, target, done, [])


@click.command()
@click.option("--outputs", is_flag=True, help="Also delete finished runs, with their logs and outputs.")
@click.option("--older-than", metavar="TIME", help="With --outputs: only runs that ended, say, 30d ago.")
@click.option("--unused-code", is_flag=True, help="Also snapshots that were deployed and never run.")
@click.option("--caches", is_flag=True, help="Also the compile caches, which everyone shares.")
@_deleting
def gc(dry_run: bool, yes: bool, as_json: bool, **given: Any) -> None:
    """Free disk space on the targets.

    By itself it deletes nothing that a job wrote, and every run can still be repeated. It looks at your
    runs in this project; with --any-owner, at everyone's in every project.

    \b
      orchestrator gc
      orchestrator gc --outputs --older-than 30d --dry-run
    """
    client, target = common.client(), given["target"]
    if given["outputs"] and not (yes or dry_run):
        _confirm(client, target, lambda: client.gc(dry_run=True, **given))
    done = client.gc(dry_run=dry_run, **given)
    for run, holder in done["spared"].items():
        say(f"Run {run} stays: {holder} needs it.")
    if as_json:
        show_json(done)
        return
    sizes: dict[str, Any] = dict(done["freed"])
    rest: list[list[Cell]] = [
        [format_size(sizes[kind]), words] for kind, words in _KINDS.items() if sizes[kind]
    ]
    _show_removed(client, target, done, rest)
    if not given["outputs"]:
        say("Outputs were kept. See what they take: gc --outputs --dry-run")
