"""A sweep's results against one of its parameters."""

from __future__ import annotations

from textual.app import ComposeResult
from textual.containers import Vertical

from orchestrator.client.phrases import number
from orchestrator.client.sweep_reports import Sweep
from orchestrator.tui.text import line, words
from orchestrator.tui.widgets.bars import Bar
from orchestrator.tui.widgets.chart import Chart, Curve, Drawing

_LOG_RATIO = 10  # values this far apart, as learning rates are, get a log scale
_LARGEST = 1e150


def against_result(sweep: Sweep, parameter: str) -> Drawing:
    trials = [
        trial
        for trial in sweep["trials"]
        if trial["sound"] and parameter in trial["params"] and abs(trial["value"] or 0) < _LARGEST
    ]
    settings = [trial["params"][parameter] for trial in trials]
    categories: tuple[str, ...] = ()
    if all(type(setting) in (int, float) for setting in settings):
        places = list(map(float, settings))
    else:
        categories = tuple(dict.fromkeys(map(number, settings)))
        places = [categories.index(number(setting)) for setting in settings]
    results = [trial["value"] or 0 for trial in trials]
    points = [[x, y, y, y, 1] for x, y in zip(places, results, strict=True)]  # one report each
    best = [point for point, trial in zip(points, trials, strict=True) if trial == sweep["best"]]
    return Drawing(
        [Curve(points, "blue", "●"), Curve(best, "bold green", "★")],
        thin=False,
        log_x=bool(places) and not categories and 0 < min(places) * _LOG_RATIO <= max(places),
        categories=categories,
    )


class ParameterChart(Vertical):
    def compose(self) -> ComposeResult:
        self._title, self._chart = Bar(), Chart()
        yield from (self._title, self._chart)

    def show(self, sweep: Sweep | None, parameter: str | None) -> None:
        if sweep and sweep["best"] and parameter:
            self._title.show(line((f" {sweep['metric']}", "bold"), " against ", (parameter, "bold")))
            self._chart.draw(against_result(sweep, parameter))
        else:
            self._title.show(line())
            self._chart.explain(words("No trial has a result yet." if sweep else ""))
