"""`sweep ls`, `sweep show`, `sweep stop` and `sweep retry`."""

from __future__ import annotations

import sys

import click

from orchestrator.cli import common, sweep_report
from orchestrator.cli.terminal import Cell, say, show_json, show_table
from orchestrator.cli.watch import grace_option, report_stop
from orchestrator.client.phrases import STATE_COLOURS, moment
from orchestrator.protocol.files import write_atomically


@click.group()
def sweep() -> None:
    """Look after sweeps, which playbooks start."""


@sweep.command()
@common.json_option
@common.inventory_option
def ls(as_json: bool) -> None:
    """List the latest sweeps."""
    found = common.client().sweeps()
    rows: list[list[Cell]] = [
        [
            each["id"],
            each["name"] or "",
            each["owner"],
            (each["state"], STATE_COLOURS[each["state"]]),
            moment(each["created"]),
            each["note"] or "",
        ]
        for each in found
    ]
    if as_json:
        show_json(found)
    else:
        show_table(["ID", "NAME", "OWNER", "STATE", "SUBMITTED", "NOTE"], rows)


@sweep.command()
@click.argument("name", metavar="[SWEEP]", default="last")
@click.option("--csv", "as_csv", is_flag=True, help="Print the leaderboard as CSV.")
@click.option(
    "--html",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="Write a self-contained report with curves.",
)
@common.reporting
def show(name: str, as_csv: bool, html: str | None, target: str | None, as_json: bool) -> None:
    """Show the leaderboard, failures and GPU-hours.

    \b
      orchestrator sweep show lr
      orchestrator sweep show lr --html report.html
    """
    if as_csv and as_json:
        raise click.UsageError("Choose --csv or --json.")
    client = common.client()
    found = client.sweep_show(name, target=target)
    if html:
        from orchestrator.cli.sweep_page import render

        write_atomically(html, render(found, client.sweep_curves(found)).encode(), mode=0o644)
        say(f"Wrote {html}.")
    if as_json:
        show_json(found)
    elif as_csv:
        sys.stdout.write(sweep_report.as_csv(found))
    elif not html:
        sweep_report.show_sweep(found)


@sweep.command()
@click.argument("name", metavar="SWEEP")
@grace_option
@common.any_owner_option
@common.json_option
@common.inventory_option
def stop(name: str, grace: float, any_owner: bool, as_json: bool) -> None:
    """Stop its running trials, and start no more."""
    report_stop(common.client().sweep_stop(name, grace=grace, any_owner=any_owner), as_json)


@sweep.command()
@click.argument("name", metavar="[SWEEP]", default="last")
@common.any_owner_option
@common.json_option
@common.inventory_option
def retry(name: str, any_owner: bool, as_json: bool) -> None:
    """Run again only the trials that failed or never finished."""
    found = common.client().sweep_retry(name, any_owner=any_owner)
    if as_json:
        show_json(found)
