"""`play` and `schedule`."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import click

from orchestrator.cli import common, diagnosis_report, run_report, source_report, sweep_report
from orchestrator.cli.launch import conclude
from orchestrator.cli.terminal import LogWriter, say, show, show_json, show_table
from orchestrator.client import Client
from orchestrator.client.phrases import number

_set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="A variable, `target`, or STEP.key."
)


def _present_step(client: Client, verb: str, result: Any, explained_later: bool) -> None:
    if verb in ("run", "train"):
        if explained_later:
            say(run_report.ending(result))
        else:
            conclude(client, result)
    elif verb == "sweep":
        sweep_report.show_sweep(result)
    elif verb == "diagnose":
        diagnosis_report.show_diagnosis(result)
    elif verb == "doctor":
        diagnosis_report.show_checkups(result)
    elif verb == "src_locate" and result:
        source_report.show_site(result[0])
    elif verb == "src_grep":
        source_report.show_matches(result)
    elif verb == "metrics" and result:
        show(" ".join(f"{name}={number(value)}" for name, value in result[-1].items()))


@click.command()
@click.argument("playbook", type=click.Path(dir_okay=False))
@common.detach_option
@click.option("--dry-run", is_flag=True, help="Check the playbook and list its steps.")
@_set_option
@common.reporting
def play(
    playbook: str, detach: bool, dry_run: bool, overrides: tuple[str, ...], target: str | None, as_json: bool
) -> None:
    """Run a playbook's steps, each after the one before.

    Its run, train and sweep steps are all submitted at once, so the laptop may leave.

    \b
      orchestrator play playbooks/nightly-sweep.yaml --detach
      orchestrator play sweep.yaml --set target=gpu-b --set lr.max_parallel=2
    """
    client = common.client()
    with (
        contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout),
        contextlib.closing(LogWriter()) as writer,
    ):

        def on_step(verb: str, result: Any, explained_later: bool) -> None:
            writer.close()
            _present_step(client, verb, result, explained_later)

        values = common.assignments(overrides, "--set")
        done = client.play(
            playbook,
            detach=detach,
            dry_run=dry_run,
            overrides=values,
            target=target,
            follow=writer,
            on_step=on_step,
        )
    if as_json:
        show_json(done)
    elif detach and not dry_run:
        say(f"Playbook {done['id']} is with the node. To see how it goes: orchestrator show {done['id']}")
        show(done["id"])
    else:
        sweep_report.show_playbook(done, to=sys.stdout if dry_run else sys.stderr)
    raise click.exceptions.Exit(int(done["state"] not in ("succeeded", "queued", "running")))


@click.group()
def schedule() -> None:
    """Have the node play a playbook on a timer."""


@schedule.command()
@click.argument("playbook", type=click.Path(dir_okay=False))
@click.option("--cron", required=True, metavar="EXPR", help="When, in the node's time zone.")
@_set_option
@common.reporting
def add(playbook: str, cron: str, overrides: tuple[str, ...], target: str | None, as_json: bool) -> None:
    """Pin a playbook and today's code to the node's cron.

    \b
      orchestrator schedule add nightly.yaml --cron '0 22 * * mon-fri'
    """
    added = common.client().schedule_add(
        playbook, cron, overrides=common.assignments(overrides, "--set"), target=target
    )
    if as_json:
        show_json(added)
        return
    show(
        f"Schedule {added['id']} on {added['node']} runs snapshot {added['snapshot'][:12]}; "
        "later edits do not reach it.\n"
        f"Next firing: {added['next'].replace('T', ' ')} ({added['zone']})."
    )


@schedule.command()
@common.reporting
def ls(target: str | None, as_json: bool) -> None:
    """List schedules, and how each last fired."""
    found = common.client().schedule_ls(target=target)
    if as_json:
        show_json(found)
    elif found:
        rows = [
            [
                each["id"],
                each["name"] or "",
                each["owner"],
                each["node"],
                each["cron"],
                f"{each['next']} {each['zone']}",
                each["snapshot"][:12],
                each["last_note"] or "",
            ]
            for each in found
        ]
        show_table(["ID", "NAME", "OWNER", "NODE", "CRON", "NEXT", "SNAPSHOT", "LAST"], rows)
    else:
        say("No schedules. Add one: orchestrator schedule add PLAYBOOK --cron '0 22 * * *'")


@schedule.command()
@click.argument("name", metavar="SCHEDULE")
@common.any_owner_option
@common.reporting
def rm(name: str, any_owner: bool, target: str | None, as_json: bool) -> None:
    """Remove a schedule and its timer. Its runs stay."""
    removed = common.client().schedule_rm(name, any_owner=any_owner, target=target)
    if as_json:
        show_json(removed)
    else:
        say(f"Removed schedule {removed['id']}.")


@click.command()
@click.argument("folder", default="playbooks", type=click.Path(file_okay=False))
@common.json_option
def examples(folder: str, as_json: bool) -> None:
    """Copy the shipped playbooks into your project."""
    written = common.client().examples(folder)
    if as_json:
        show_json(written)
    else:
        show("\n".join(written) or f"{folder} has them all already.")
