"""`dashboard`."""

from __future__ import annotations

import gc
import os
import sys

import click

from orchestrator.cli import common
from orchestrator.protocol.errors import UsageError


@click.command()
@common.inventory_option
def dashboard() -> None:
    """Watch the fleet, every run, its curves and its cause of death.

    Press ? in it for the keys.
    """
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("The dashboard needs a terminal.", "In a script, use `orchestrator ps --json`.")
    gc.disable()  # the imports make no garbage, and collecting during them delays the first paint
    os.environ["TEXTUAL_FPS"] = "144"  # read on import; at 60, a key spends most of its time awaiting frames
    from orchestrator.tui.app import Dashboard

    del os.environ["TEXTUAL_FPS"]  # a rerun on `local` would inherit it
    gc.freeze()
    gc.enable()
    app = Dashboard(common.client())
    app.run()
    raise click.exceptions.Exit(app.return_code or 0)
