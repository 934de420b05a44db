"""`ps`, `show`, `wait`, `logs` and `stop`."""

from __future__ import annotations

import codecs
import contextlib
import json
import sys
from typing import Any

import click

from orchestrator.cli import common, run_report
from orchestrator.cli.run_report import is_run
from orchestrator.cli.terminal import LogWriter, say, show_json
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.records import GRACE_SECONDS
from orchestrator.protocol.units import parse_duration
from orchestrator.protocol.views import exit_status


@click.command()
@click.option("-a", "--all", "everything", is_flag=True, help="Every run, of every owner and project.")
@common.reporting
def ps(everything: bool, target: str | None, as_json: bool) -> None:
    """List unfinished runs, and your latest finished ones."""
    runs = common.client().ps(all=everything, target=target)
    if as_json:
        show_json(runs)
    elif runs:
        run_report.show_runs(runs)
    else:
        say("No runs. Start one: orchestrator run -- python train.py")


def _present(found: Any, as_json: bool) -> None:
    if as_json:
        show_json(found)
    elif is_run(found):
        run_report.show_run(found)
    else:
        from orchestrator.cli.sweep_report import show_playbook, show_sweep

        if "trials" in found:
            show_sweep(found)
        else:
            show_playbook(found)


@click.command()
@common.run_argument
@common.reporting
def show(run: str, target: str | None, as_json: bool) -> None:
    """Describe a run, a sweep or a playbook.

    RUN is an id, a unique prefix of one, a name, or `last` (the default).
    """
    _present(common.client().show(run, target=target), as_json)


@click.command()
@common.run_argument
@common.reporting
def wait(run: str, target: str | None, as_json: bool) -> None:
    """Wait for a run, sweep or playbook; exit with its status.

    \b
      orchestrator wait base && orchestrator pull base
    """
    found = common.client().wait(run, target=target)
    if is_run(found) and not as_json:
        say(" ".join(filter(None, (run_report.ending(found), found["note"]))))
    else:
        _present(found, as_json)
    raise click.exceptions.Exit(exit_status(found) if is_run(found) else int(found["state"] != "succeeded"))


@click.command()
@common.run_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run ends.")
@click.option("-n", "--tail", type=click.IntRange(0, 10**12), metavar="N", help="Only the last N lines.")
@click.option("--grep", metavar="RE", help="Only lines that match, searched on the target.")
@common.reporting
def logs(
    run: str, follow: bool, tail: int | None, grep: str | None, target: str | None, as_json: bool
) -> None:
    """Print a run's output.

    \b
      orchestrator logs -f
      orchestrator logs --grep 'loss|tau' --tail 20 base
    """
    chunks = common.client().logs(run, follow=follow, tail=tail, grep=grep, target=target)
    if not as_json:
        with contextlib.closing(LogWriter()) as write:
            for chunk in chunks:
                write(chunk)
        return
    sys.stdout.write('{"log": "')
    try:
        for text in codecs.iterdecode(chunks, "utf-8", "replace"):
            sys.stdout.write(json.dumps(text)[1:-1])
    finally:
        sys.stdout.write('"}\n')


def _grace_seconds(ctx: click.Context, param: click.Parameter, value: str) -> float:
    try:
        return 0.0 if value in ("0", "0s") else parse_duration(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


grace_option = click.option(
    "--grace",
    default=f"{GRACE_SECONDS:.0f}s",
    metavar="TIME",
    callback=_grace_seconds,
    show_default=True,
    help="Between TERM and KILL.",
)


def report_stop(found: Any, as_json: bool) -> None:
    if as_json:
        show_json(found)
    if found["state"] in ("queued", "running"):
        raise OrchestratorError(
            f"{found['id']} cannot be told now: its container is down.", "The node will stop it when it can."
        )
    if not as_json:
        say(run_report.ending(found) if is_run(found) else f"{found['id']} has {found['state']}.")


@click.command()
@click.argument("run", shell_complete=common.complete_run)
@grace_option
@common.any_owner_option
@common.reporting
def stop(run: str, grace: float, any_owner: bool, target: str | None, as_json: bool) -> None:
    """End a run, a sweep or a playbook.

    The job gets TERM, and after the grace period its whole process tree is killed.
    """
    report_stop(common.client().stop(run, grace=grace, any_owner=any_owner, target=target), as_json)
