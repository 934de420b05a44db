"""`diagnose`, `stacks` and `doctor`."""

from __future__ import annotations

import sys

import click

from orchestrator.cli import common, diagnosis_report
from orchestrator.cli.terminal import say, show, show_json


@click.command()
@click.argument("run", required=False, shell_complete=common.complete_run)
@click.option(
    "--log", metavar="FILE", help="Read a log file (- for stdin). It needs no target; -t adds the raise site."
)
@common.reporting
def diagnose(run: str | None, log: str | None, target: str | None, as_json: bool) -> None:
    """Explain a failure or a hang (also: why).

    \b
      orchestrator why
      orchestrator diagnose --log slurm-1234.out
    """
    if run and log:
        raise click.UsageError("Give a run or --log, not both.")
    client = common.client()
    found = (
        client.diagnose_log(sys.stdin.buffer if log == "-" else log, target=target)
        if log
        else client.diagnose(run or "last", target=target)
    )
    if as_json:
        show_json(found)
    else:
        diagnosis_report.show_diagnosis(found)


@click.command()
@common.run_argument
@common.reporting
def stacks(run: str, target: str | None, as_json: bool) -> None:
    """Show every thread of a live run's Python processes.

    For a run that has ended, those saved when it stalled or was stopped automatically.
    """
    found = common.client().stacks(run, target=target)
    if as_json:
        show_json(found)
        return
    if found["saved"]:
        say(f"Run {found['run']} has ended. These were saved while it lived.")
    show(found["text"])
    if found["finding"]["kind"] == "deadlock":
        diagnosis_report.show_finding(found["finding"])
        show(found["finding"]["advice"])


@click.command()
@common.reporting
def doctor(target: str | None, as_json: bool) -> None:
    """Check every layer, from SSH down to CUDA."""
    checkups = common.client().doctor(target)
    if as_json:
        show_json(checkups)
    else:
        diagnosis_report.show_checkups(checkups)
    raise click.exceptions.Exit(0 if all(checkup["ok"] for checkup in checkups) else 1)
