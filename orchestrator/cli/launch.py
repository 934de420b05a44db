"""`deploy`, `run` and `train`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any, cast

import click

from orchestrator.cli import common, run_report
from orchestrator.cli.terminal import LogWriter, say, show, show_json
from orchestrator.client import Client
from orchestrator.client.runs import Output
from orchestrator.config.run_options import RunOptions
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.units import counted, format_size
from orchestrator.protocol.views import Run, exit_status

_LISTED_FILES = 40


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what would be sent.")
@common.reporting
def deploy(dry_run: bool, target: str | None, as_json: bool) -> None:
    """Snapshot the project and send what is missing.

    `run` does this by itself. A snapshot holds what git does not ignore; .orchignore has the last word.
    """
    done = common.client().deploy(target, dry_run=dry_run)
    if as_json:
        show_json(done)
        return
    if dry_run:
        listed = done["sent"][:_LISTED_FILES] if sys.stdout.isatty() else done["sent"]
        for path in listed:
            show(f"  {path}")
        if hidden := len(done["sent"]) - len(listed):
            show((f"  and {hidden:,} more; a pipe or --json gets them all", "dim"))
    show(
        f"Snapshot {done['snapshot'][:12]}: {counted(done['files'], 'file')}, {format_size(done['bytes'])}. "
        f"{'Would send' if dry_run else 'Sent'} {counted(done['files_sent'], 'file')} "
        f"({format_size(done['bytes_sent'])}) to {', '.join(done['targets'])}."
    )


_run_options = common.options(
    click.option("--gpus", metavar="N|all", help="Default: the target's default_gpus, else 1 if it has any."),
    click.option("--name", help="A name to use in place of the id."),
    common.detach_option,
    click.option(
        "--replace", is_flag=True, help="Stop your run of this name (or your last), and take its GPUs."
    ),
    common.env_option,
    click.option(
        "--secret", "secrets", multiple=True, metavar="NAME", help="Pass a variable on without recording it."
    ),
    common.venv_option,
    click.option("--timeout", metavar="TIME", help="Stop it after, say, 90m."),
    click.option("--retries", type=int, default=0, metavar="N", help="Try again in the same working folder."),
    click.option("--stall-after", metavar="TIME", help="How long quiet and idle counts as stalled (10m)."),
    click.option(
        "--stop-on", multiple=True, metavar="ALERT,...", help="thread-died, stalled, nan-loss, disk-low."
    ),
    click.option(
        "--after",
        multiple=True,
        metavar="RUN",
        shell_complete=common.complete_run,
        help="Start when that has succeeded.",
    ),
    click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="NAME=RUN[:PATH]",
        help="Its output appears at inputs/NAME.",
    ),
    click.option("--metric-pattern", metavar="RE", help="Read metrics from the log by these named groups."),
    click.option(
        "-t",
        "--target",
        multiple=True,
        shell_complete=common.complete_target,
        help="A target, a group to find room in, or A,B to span containers.",
    ),
    common.json_option,
    common.inventory_option,
)


def _as_options(given: dict[str, Any]) -> RunOptions:
    given["env"] = common.assignments(given["env"], "-e", from_environment=True)
    given["inputs"] = common.assignments(given["inputs"], "--input")
    given["target"] = ",".join(given["target"]) or None
    return cast(RunOptions, given)


def launch(start: Callable[[Client, Output | None], Run], detach: bool, as_json: bool) -> None:
    """Starts a run and, unless told to detach, follows it and exits with its status."""
    client = common.client()
    if detach:
        run = start(client, None)
        if as_json:
            show_json(run)
            return
        reason = run["queue_reason"]
        waiting = "" if reason in (None, "starting") else f" It is queued: {reason}."
        say(f"Run {run['id']} on {run['target']}.{waiting} Follow it: orchestrator logs -f {run['id']}")
        show(run["id"])
        return
    with contextlib.closing(LogWriter(sys.stderr if as_json else sys.stdout)) as writer:
        run = start(client, writer)
    conclude(client, run)
    if as_json:
        show_json(run)
    raise click.exceptions.Exit(exit_status(run))


def conclude(client: Client, run: Run) -> None:
    """How a run ended, with a few lines on why if that was badly."""
    say(run_report.ending(run), "notice" if run["state"] == "succeeded" and not run["alerts"] else "hint")
    if run["note"]:
        say(run["note"], "hint")
    could_not_start = run["note"] and run["exit_code"] in (125, 126, 127)
    went_wrong = run["state"] == "failed" or any(alert["kind"] != "disk-low" for alert in run["alerts"])
    if went_wrong and not could_not_start:
        from orchestrator.cli.diagnosis_report import show_brief

        with contextlib.suppress(OrchestratorError):  # the job's status matters more
            show_brief(client.diagnose(run))


@click.command(context_settings={"allow_interspersed_args": False})
@_run_options
@click.argument("command", nargs=-1, metavar="-- CMD...")
def run(command: tuple[str, ...], detach: bool, as_json: bool, **given: Any) -> None:
    """Deploy, queue, start and follow a command.

    It exits with the job's status. Ctrl-C detaches; the run goes on.

    \b
      orchestrator run -- python train.py --lr 3e-4
      orchestrator run -t gpu-a --gpus 2 --name base --detach -- python train.py
    """
    options = _as_options(given)
    launch(lambda client, output: client.run(command, follow=output, **options), detach, as_json)


@click.command()
@_run_options
@click.argument("words", nargs=-1, metavar="[CONFIG] [key=value]...")
def train(words: tuple[str, ...], detach: bool, as_json: bool, **given: Any) -> None:
    """Train a DFlash drafter with the bundled trainer.

    CONFIG is a YAML file of the project, or one of those shipped: demo, smollm2-135m, qwen3-0.6b, qwen3-8b.

    \b
      orchestrator train model=Qwen/Qwen3-0.6B data=chat.jsonl workers=3 steps=20
      orchestrator train --gpus all qwen3-8b data=/data/prompts.jsonl
    """
    options = _as_options(given)
    config, settings = (words[0], words[1:]) if words and "=" not in words[0] else (None, words)
    launch(lambda client, output: client.train(config, settings, follow=output, **options), detach, as_json)
