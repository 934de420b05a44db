"""`metrics`."""

from __future__ import annotations

import click

from orchestrator.cli import common
from orchestrator.cli.run_report import number
from orchestrator.cli.terminal import say, show_json, show_table

_SHOWN_ROWS = 20


@click.command()
@common.run_argument
@common.reporting
def metrics(run: str, target: str | None, as_json: bool) -> None:
    """Show a run's metrics."""
    rows = common.client().metrics(run, target=target)
    if as_json:
        show_json(rows)
    elif rows:
        names = list(dict.fromkeys(name for row in rows[-_SHOWN_ROWS:] for name in row))
        show_table(names, [[number(row.get(name)) for name in names] for row in rows[-_SHOWN_ROWS:]])
    else:
        say(
            'No metrics. A job may print `loss=2.3`, or append {"step": 1, "loss": 2.3} to $ORCHESTRATOR_METRICS.'
        )
