"""Curves as lines of text, for output that scrolls. The dashboard's plot widget needs a running app."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.cli.terminal import Cell

_BRAILLE = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))  # by a dot's row and column
_LABEL_WIDTH = 10


class Line(NamedTuple):
    points: Sequence[tuple[float, float]]
    colour: str
    mark: str | None  # drawn in place of braille dots, where colour cannot tell lines apart


def _span(values: Sequence[float]) -> tuple[float, float]:
    low, high = min(values), max(values)
    margin = 0 if low < high else abs(low) / 10 or 1
    return low - margin, high + margin


def _scaled(value: float, span: tuple[float, float], steps: int) -> int:
    return round((value - span[0]) / (span[1] - span[0]) * (steps - 1))


def _joined(dots: list[tuple[int, int]]) -> set[tuple[int, int]]:
    filled = set(dots)
    for (x, y), (next_x, next_y) in itertools.pairwise(dots):
        if next_x >= x:  # a retry counts from the start again, and no line leads back there
            steps = max(next_x - x, abs(next_y - y))
            filled.update(
                (x + round((next_x - x) * step / steps), y + round((next_y - y) * step / steps))
                for step in range(steps)
            )
    return filled


def draw(lines: Sequence[Line], width: int, height: int, *, powers_of_ten: bool = False) -> list[list[Cell]]:
    """Rows of a chart with its axes. With `powers_of_ten`, each y is a logarithm."""
    columns = max(20, width - _LABEL_WIDTH - 2)
    xs = _span([x for line in lines for x, _ in line.points])
    ys = _span([y for line in lines for _, y in line.points])
    cells: dict[tuple[int, int], Cell] = {}
    for line in lines:
        dots = [
            (_scaled(x, xs, 2 * columns), 4 * height - 1 - _scaled(y, ys, 4 * height)) for x, y in line.points
        ]
        bits: dict[tuple[int, int], int] = {}
        for x, y in _joined(dots):
            bits[y // 4, x // 2] = bits.get((y // 4, x // 2), 0) | _BRAILLE[y % 4][x % 2]
        cells.update({at: (line.mark or chr(0x2800 + value), line.colour) for at, value in bits.items()})
    rows: list[list[Cell]] = []
    for row in range(height):
        value = ys[1] - (ys[1] - ys[0]) * row / (height - 1)
        label = f"{10**value if powers_of_ten else value:.4g}" if row in (0, height // 2, height - 1) else ""
        used = max((column + 1 for at, column in cells if at == row), default=0)
        rows.append(
            [(f"{label:>{_LABEL_WIDTH}} |", "dim"), *(cells.get((row, at), " ") for at in range(used))]
        )
    first, last = (f"{x:.0f}" if 100 <= abs(x) < 1e12 else f"{x:.3g}" for x in xs)
    rows.append([(f"{'':{_LABEL_WIDTH}} +{'-' * columns}", "dim")])
    rows.append([(f"{'':{_LABEL_WIDTH}}  {first}{last:>{columns - len(first)}}", "dim")])
    return rows
