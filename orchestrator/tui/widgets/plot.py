"""Puts a drawing on the plotting widget: thinned to the width, smoothed, and on the right scale."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rich.markup import escape
from textual_plot import AxisFormatter, HiResMode, PlotWidget

from orchestrator.protocol.curves import HIGH, LOW, MEAN, X, thinned
from orchestrator.tui.text import line
from orchestrator.tui.widgets.chart import Curve, Drawing


def smoothed(values: Sequence[float], weight: float) -> list[float]:
    """A moving average in which each earlier value counts `weight` times as much as the next."""
    averages, total, mass = [], 0.0, 0.0
    for value in values:
        total, mass = total * weight + value, mass * weight + 1
        averages.append(total / mass)
    return averages


def _scaled(values: Sequence[float], log: bool) -> list[float]:
    return [math.log10(value) if value > 0 else math.nan for value in values] if log else list(values)


def _short(value: float, digits: int) -> str:
    scale, unit = 1.0, ""
    if 1e3 <= abs(value) < 1e9:
        scale, unit = (1e3, "k") if abs(value) < 1e6 else (1e6, "M")
    return f"{value / scale:.{digits}g}{unit}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def _round_numbers(low: float, high: float, most: int) -> list[float]:
    least = (high - low) / most
    unit = 10.0 ** math.floor(math.log10(least))
    step = next(factor * unit for factor in (1, 2, 5, 10, 20) if factor * unit >= least)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


class Axis(AxisFormatter):
    """Ticks that fit the room. On a log scale, positions are exponents."""

    def __init__(self, room: int, log: bool, categories: Sequence[str] = ()) -> None:
        self._room, self._log, self._categories = max(3, room), log, categories

    def get_ticks(self, min_: float, max_: float, max_ticks: int = 8) -> list[float]:
        if self._categories:
            return list(map(float, range(len(self._categories))))
        if not self._log:
            return _round_numbers(min_, max_, self._room)
        if max_ - min_ < 0.8:
            return [math.log10(tick) for tick in _round_numbers(10**min_, 10**max_, self._room)]
        if max_ - min_ > self._room / 2:
            return [tick for tick in _round_numbers(min_, max_, self._room) if round(tick, 6).is_integer()]
        decades = range(math.floor(min_), math.ceil(max_))
        return [tick for e in decades for tick in (e, e + math.log10(3)) if min_ <= tick <= max_]

    def get_labels_for_ticks(self, ticks: Sequence[float]) -> list[str]:
        if self._categories:
            return [escape(line(name[:12]).plain.rstrip("\\")) for name in self._categories]
        values = [10.0**tick if self._log else tick for tick in ticks]
        for digits in range(3, 7):  # as few as tell the ticks apart
            labels = [_short(value, digits) for value in values]
            if len(set(labels)) == len(labels):
                break
        return labels


def _limits(values: list[float], margin: float) -> tuple[float, float]:
    finite = [value for value in values if not math.isnan(value)] or [0.0]
    low, high = min(finite), max(finite)
    if high - low > max(abs(high) * 1e-9, 1e-200):
        room = (high - low) * margin
    else:  # a flat line
        room = max(abs(high) * 0.05, 1e-200) if high else 1
    return low - room, high + room


class Plot(PlotWidget, can_focus=False, inherit_bindings=False):
    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__(allow_pan_and_zoom=False)
        self._drawing = Drawing([])

    def on_mount(self) -> None:
        self.margin_top, self.margin_bottom, self.margin_left = 0, 1, 8

    def on_resize(self) -> None:
        self.draw(self._drawing)
        self.refresh(layout=True)

    def draw(self, drawing: Drawing) -> None:
        self._drawing = drawing
        self.clear()
        self.set_x_formatter(Axis(self.size.width // 9, drawing.log_x, drawing.categories))
        self.set_y_formatter(Axis(min(12, self.size.height // 2), drawing.log_y))
        xs: list[float] = []
        ys: list[float] = []
        for curve in drawing.curves:
            x, y = self._add(curve, drawing)
            xs, ys = xs + x, ys + y
        self.set_xlimits(*_limits(xs, 0 if drawing.thin else 0.08))
        self.set_ylimits(*_limits(ys, 0.02))

    def _add(self, curve: Curve, drawing: Drawing) -> tuple[list[float], list[float]]:
        """Returns the places that it took."""
        points = thinned(curve.points, max(20, self.size.width)) if drawing.thin else curve.points
        x = _scaled([point[X] for point in points], drawing.log_x)
        y = _scaled(smoothed([point[MEAN] for point in points], drawing.smoothing), drawing.log_y)
        if curve.marker or len(points) == 1:
            self.scatter(x, y, marker=curve.marker or "●", marker_style=curve.colour)
            return x, y
        extremes: list[float] = []
        if len(drawing.curves) == 1:  # so that averaging hides no spike
            extremes = _scaled([point[edge] for edge in (LOW, HIGH) for point in points], drawing.log_y)
            self.scatter(x + x, extremes, marker_style=f"dim {curve.colour}", hires_mode=HiResMode.BRAILLE)
        self.plot(x, y, line_style=curve.colour, hires_mode=HiResMode.BRAILLE)
        return x, y + extremes
