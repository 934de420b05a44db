"""`env sync`."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import click

from orchestrator.cli import common
from orchestrator.cli.terminal import LogWriter, show, show_json


@click.group()
def env() -> None:
    """Build or update the target's Python environment.

    \b
      orchestrator env sync
    """


@env.command()
@click.option("-f", "--file", metavar="FILE", type=click.Path(), help="The list of dependencies to use.")
@click.option("--extra", "extras", multiple=True, metavar="NAME", help="An extra of pyproject.toml.")
@common.venv_option
@click.option("--secret", "secrets", multiple=True, metavar="NAME", help="Pass a variable to the installer.")
@click.option("--force", is_flag=True, help="Run the installer even if nothing changed.")
@common.reporting
def sync(as_json: bool, **options: Any) -> None:
    """Install the project's dependencies into the target's venv.

    They come from the nearest uv.lock, requirements.txt or pyproject.toml. The venv is made if it is
    missing, and left alone if nothing changed or a run is using it.

    \b
      orchestrator env sync
      orchestrator env sync -t nightly --extra train
      orchestrator env sync --venv /root/new-venv -f requirements-next.txt
    """
    with contextlib.closing(LogWriter(sys.stderr)) as output:
        reports = common.client().env_sync(output=output, **options)
    if as_json:
        show_json(reports)
        return
    for report in reports:
        verb = "now matches" if report["changed"] else "already matches"
        show(f"{report['environment']} on {report['target']} {verb} {report['source']}.")
