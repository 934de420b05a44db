"""`metrics`."""

from __future__ import annotations

import itertools
import math
import os
import shutil
import sys
from typing import NamedTuple

import click

from orchestrator.cli import charts, common, run_report
from orchestrator.cli.terminal import Cell, say, show, show_json, show_table
from orchestrator.client import Client
from orchestrator.client.glimpses import Curves
from orchestrator.client.phrases import number
from orchestrator.protocol.curves import HIGH, LOW, MEAN, X, main_metric
from orchestrator.protocol.errors import UsageError
from orchestrator.protocol.parallel import all_of
from orchestrator.protocol.views import Run

_STYLES = tuple(zip(("cyan", "yellow", "magenta", "green", "red", "blue"), "*o+x#@", strict=True))
_HEIGHT = 11
_MAX_WIDTH = 120


class _Series(NamedTuple):
    run: Run
    curves: Curves

    @property
    def label(self) -> str:
        return f"{self.run['name']} ({self.run['id']})" if self.run["name"] else self.run["id"]


def _run(client: Client, reference: str, target: str | None) -> Run:
    found = client.show(reference, target=target)
    if not run_report.is_run(found):
        raise UsageError(
            f"{reference} is not a single run.", f"`orchestrator show {reference}` lists its runs."
        )
    run: Run = found
    return run


def _series(client: Client, run: Run) -> _Series:
    curves = Curves(more=run["started"] is not None)
    while curves.more:
        earlier, curves = curves, client.curves(run, curves)
        if curves.cursor == earlier.cursor:
            break
    return _Series(run, curves)


def _chart(name: str, compared: list[_Series], log: bool) -> None:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    dots = sys.stdout.encoding.lower().startswith("utf") and (coloured or len(compared) == 1)
    lines: list[charts.Line] = []
    legend: list[Cell] = []
    for series, (colour, mark) in zip(compared, itertools.cycle(_STYLES)):
        points = [(point[X], point[MEAN]) for point in series.curves.points.get(name, [])]
        if log:
            points = [(x, math.log10(y)) for x, y in points if y > 0]
        if points:
            lines.append(charts.Line(points, colour, None if dots else mark))
            legend.append((f"  {'⣿' if dots else mark} {series.label}", colour))
    if not lines:
        say(f"{name} has no value above 0, so it has no place on a log scale.")
        return
    axes = dict.fromkeys(series.curves.axis or "report" for series in compared if series.curves.points)
    show((name, "bold"), (f" by {' or '.join(axes)}", "dim"), *(legend if len(compared) > 1 else ()))
    width = min(_MAX_WIDTH, shutil.get_terminal_size().columns)
    for row in charts.draw(lines, width, _HEIGHT, powers_of_ten=log):
        show(*row)
    show()


def _table(names: list[str], compared: list[_Series]) -> None:
    rows = [
        [
            name,
            series.label if len(compared) > 1 else "",
            number(series.curves.last[name]),
            number(min(point[LOW] for point in points)),
            number(max(point[HIGH] for point in points)),
        ]
        for name in names
        for series in compared
        if (points := series.curves.points.get(name))
    ]
    show_table(["METRIC", "RUN", "LAST", "LOWEST", "HIGHEST"], rows)


def _remark(series: _Series, names: list[str]) -> None:
    """A curve leaves out what is not a number, and must not look healthy for that."""
    for name, value in series.run["latest"].items():
        if isinstance(value, str) and (name in names or name not in series.curves.points):
            say(f"The last {name} of {series.label} was {value}. Only finite values are shown.", "hint")
    if series.curves.sampled:
        say(f"The log of {series.label} is huge, so its values are samples.")
    if not series.curves.points:
        say(
            f"{series.label} has no metrics. A job may print `loss=2.3`, "
            'or append {"step": 1, "loss": 2.3} to $ORCHESTRATOR_METRICS.'
        )


@click.command()
@click.argument("references", metavar="[RUN]...", nargs=-1, shell_complete=common.complete_run)
@click.option(
    "-m", "--metric", "wanted", multiple=True, metavar="NAME", help="Draw this one. Default: the loss."
)
@click.option("--all", "everything", is_flag=True, help="Draw every metric.")
@click.option("--log", is_flag=True, help="Use a logarithmic scale.")
@common.reporting
def metrics(
    references: tuple[str, ...],
    wanted: tuple[str, ...],
    everything: bool,
    log: bool,
    target: str | None,
    as_json: bool,
) -> None:
    """Draw a run's metrics, or compare several runs'.

    With --json it gives the job's metric lines as a list; for several runs, such a list by each run's id.

    \b
      orchestrator metrics
      orchestrator metrics baseline last -m loss -m lr --log
    """
    client = common.client()
    if as_json and len(references) < 2:
        show_json(client.metrics(*references, target=target))
        return
    runs = {run["id"]: run for run in all_of(lambda name: _run(client, name, target), references or ["last"])}
    if as_json:
        show_json(dict(zip(runs, all_of(client.metrics, runs.values()), strict=True)))
        return
    compared = all_of(lambda run: _series(client, run), runs.values())
    names = list(dict.fromkeys(name for series in compared for name in series.curves.points))
    if names and (unknown := [name for name in wanted if name not in names]):
        from orchestrator.config.document import likely

        raise UsageError(f"There is no metric {unknown[0]!r}.", likely(unknown[0], names))
    chosen = [name for name in wanted if name in names] or names
    for name in chosen if wanted or everything else filter(None, [main_metric(names)]):
        _chart(name, compared, log)
    _table(chosen, compared)
    for series in compared:
        _remark(series, chosen)
