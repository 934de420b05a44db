"""`exec`."""

from __future__ import annotations

import contextlib
import os
import sys

import click

from orchestrator.cli import common
from orchestrator.cli.terminal import LogWriter, show_json


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option(
    "--run", metavar="RUN", shell_complete=common.complete_run, help="In that run's working folder."
)
@click.option("-e", "--env", multiple=True, metavar="K=V", help="Set a variable.")
@common.venv_option
@common.reporting
@click.argument("command", nargs=-1, required=True, metavar="-- CMD...")
def exec_(
    command: tuple[str, ...],
    run: str | None,
    env: tuple[str, ...],
    venv: str | None,
    target: str | None,
    as_json: bool,
) -> None:
    """Run a short command in the target's environment, now.

    There is no snapshot, queue or record, and it ends with the connection. Piped input is passed on.

    \b
      orchestrator exec -- nvidia-smi
      orchestrator exec --run last -- ls -l
    """
    with (
        contextlib.closing(LogWriter(sys.stdout)) as stdout,
        contextlib.closing(LogWriter(sys.stderr)) as stderr,
    ):
        done = common.client().exec(
            command,
            target=target,
            run=run,
            env=common.assignments(env, "-e"),
            venv=venv,
            stdin=b"" if sys.stdin is None or sys.stdin.isatty() else lambda: os.read(0, 1 << 20),
            stdout=None if as_json else stdout,
            stderr=None if as_json else stderr,
        )
    if as_json:
        show_json(
            {
                "exit_code": done.exit_code,
                "stdout": done.stdout.decode(errors="replace"),
                "stderr": done.stderr.decode(errors="replace"),
            }
        )
    raise click.exceptions.Exit(done.exit_code)
