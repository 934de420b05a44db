"""`rerun`, `checkout` and `diff`."""

from __future__ import annotations

import click

from orchestrator.cli import common
from orchestrator.cli.launch import launch
from orchestrator.cli.terminal import show, show_json
from orchestrator.protocol.units import counted, format_size


@click.command()
@common.run_argument
@click.option("--resume", is_flag=True, help="Go on in its working folder, with what it left there.")
@click.option("--latest-code", is_flag=True, help="Run the project as it is now.")
@common.detach_option
@common.any_owner_option
@common.reporting
def rerun(
    run: str,
    resume: bool,
    latest_code: bool,
    detach: bool,
    any_owner: bool,
    target: str | None,
    as_json: bool,
) -> None:
    """Repeat a run: the same code, command, options and target.

    \b
      orchestrator rerun base
      orchestrator rerun --resume --latest-code    go on from its checkpoints, with the fix
    """
    launch(
        lambda client, output: client.rerun(
            run, resume=resume, latest_code=latest_code, follow=output, any_owner=any_owner, target=target
        ),
        detach,
        as_json,
    )


@click.command()
@click.argument("run", shell_complete=common.complete_run)
@click.argument("folder", metavar="DIR", type=click.Path())
@common.reporting
def checkout(run: str, folder: str, target: str | None, as_json: bool) -> None:
    """Restore a run's code into a new folder.

    \b
      orchestrator checkout base ../as-it-ran
    """
    done = common.client().checkout(run, folder, target=target)
    if as_json:
        show_json(done)
        return
    size = f"{counted(done['files'], 'file')} ({format_size(done['bytes'])})"
    show(f"Restored the code of run {done['run']}, {size}, into {done['destination']}.")


@click.command()
@click.argument("first", metavar="RUN", shell_complete=common.complete_run)
@click.argument("second", metavar="[RUN]", default="last", shell_complete=common.complete_run)
@click.option("--stat", is_flag=True, help="Name the changed files, without their lines.")
@common.reporting
def diff(first: str, second: str, stat: bool, target: str | None, as_json: bool) -> None:
    """Compare two runs: code, command, environment and results.

    The second is your last run unless you name one. Values whose names look secret are masked.

    \b
      orchestrator diff base
      orchestrator diff --stat base longer
    """
    from orchestrator.cli.diff_report import show_diff

    found = common.client().diff(first, second, target=target)
    if as_json:
        show_json(found)
    else:
        show_diff(found, patches=not stat)
