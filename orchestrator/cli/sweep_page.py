"""A sweep as one HTML page that needs no script and no network."""

from __future__ import annotations

import html
import math
from collections.abc import Callable, Iterable, Sequence

from orchestrator.cli.sweep_report import remark, summary
from orchestrator.client.phrases import moment, number
from orchestrator.client.sweep_reports import Sweep, TrialReport, leaderboard, parameter_names

_COLOURS = ("#2563eb", "#d97706", "#059669", "#db2777", "#7c3aed")
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0 } h2 { margin-top: 2rem; font-size: 1.1rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .3rem .7rem; border-bottom: 1px solid #8884; overflow-wrap: anywhere }
svg { max-width: 100% } svg text { fill: currentColor; font-size: 12px } .grid { stroke: #8883 }
polyline { fill: none } polyline:hover { stroke-width: 4; opacity: 1 }
"""
Scale = Callable[[float], float]


def _text(value: object) -> str:
    return html.escape(str(value).encode(errors="replace").decode())


def _log_axis(low: float, high: float) -> tuple[Scale, list[float]]:
    first, last = math.log10(low), math.log10(high)
    powers = range(math.ceil(first), math.floor(last) + 1)
    ticks = [10.0**power for power in powers[:: len(powers) // 7 + 1]]
    return lambda value: (math.log10(value) - first) / (last - first), ticks


def _linear_axis(low: float, high: float) -> tuple[Scale, list[float]]:
    quarter = high / 4 - low / 4 or abs(high) or 1.0  # divided first, or the difference could overflow
    unit = 10.0 ** math.floor(math.log10(quarter))
    step = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= quarter * 0.8)
    ticks = [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)][:9]
    return lambda value: (value / 4 - low / 4) / quarter if high > low else 0.5, ticks or [low]


def _axis(values: Sequence[float], start: float, end: float) -> tuple[Scale, list[float]]:
    """Each value's pixel, and the ticks. Positive values that span two decades get a log scale."""
    low, high = min(values), max(values)
    share, ticks = _log_axis(low, high) if low > 0 and high / low >= 100 else _linear_axis(low, high)
    return lambda value: start + (end - start) * share(value), ticks


def _chart(
    points: Sequence[Sequence[float]],
    size: tuple[int, int],
    label: str,
    draw: Callable[[Scale, Scale], str],
    names: Sequence[str] = (),
) -> str:
    width, height = size
    x, x_ticks = _axis([point[0] for point in points], 80, width - 30)
    y, y_ticks = _axis([point[1] for point in points], height - 50, 12)
    marks = enumerate(names) if names else ((tick, f"{tick:.4g}") for tick in x_ticks)
    parts = [
        f'<line class="grid" x1="64" x2="{width - 14}" y1="{y(tick):.1f}" y2="{y(tick):.1f}"/>'
        f'<text x="58" y="{y(tick) + 4:.1f}" text-anchor="end">{tick:.4g}</text>'
        for tick in y_ticks
    ]
    parts += [
        f'<text x="{x(at):.1f}" y="{height - 26}" text-anchor="middle">{_text(name[:12])}</text>'
        for at, name in marks
    ]
    parts.append(
        f'<text x="{width / 2 + 25}" y="{height - 6}" text-anchor="middle" font-weight="bold">'
        f"{_text(label)}</text>"
    )
    return (
        f'<svg role="img" width="{width}" viewBox="0 0 {width} {height}">{"".join(parts)}{draw(x, y)}</svg>'
    )


def _curves(ranked: list[str], curves: dict[str, list[list[float]]]) -> str:
    def draw(x: Scale, y: Scale) -> str:
        lines = []
        for run in sorted(curves, key=lambda run: run in ranked):
            look = (
                f'stroke="{_COLOURS[ranked.index(run)]}" stroke-width="2"'
                if run in ranked
                else 'stroke="#888" opacity=".4"'
            )
            path = " ".join(f"{x(step):.1f},{y(value):.1f}" for step, value in curves[run])
            lines.append(f'<polyline points="{path}" {look}><title>{_text(run)}</title></polyline>')
        return "".join(lines)

    return _chart([point for curve in curves.values() for point in curve], (960, 380), "report", draw)


def _against(sweep: Sweep, name: str) -> str:
    trials = [trial for trial in sweep["trials"] if trial["sound"] and trial["value"] is not None]
    settings = [trial["params"][name] for trial in trials]
    numeric = all(type(setting) in (int, float) for setting in settings)
    names = [] if numeric else list(dict.fromkeys(map(str, settings)))
    points = [
        (float(setting) if numeric else names.index(str(setting)), trial["value"] or 0)
        for setting, trial in zip(settings, trials, strict=True)
    ]

    def draw(x: Scale, y: Scale) -> str:
        return "".join(
            f'<circle cx="{x(a):.1f}" cy="{y(b):.1f}" r="4" fill="{_COLOURS[0]}" opacity=".65"/>'
            for a, b in points
        )

    return _chart(points, (450, 260), name, draw, names)


def _table(header: Iterable[object], rows: Iterable[tuple[str, Iterable[object]]]) -> str:
    body = "".join(
        f"<tr{look}>{''.join(f'<td>{_text(cell)}</td>' for cell in cells)}</tr>\n" for look, cells in rows
    )
    return f"<table><tr>{''.join(f'<th>{_text(title)}</th>' for title in header)}</tr>\n{body}</table>"


def _row(trial: TrialReport, names: list[str], top: list[str]) -> tuple[str, list[str]]:
    run = trial["run"] or "-"
    look = f' style="color:{_COLOURS[top.index(run)]};font-weight:600"' if run in top else ""
    settings = [number(trial["params"].get(name)) for name in names]
    return look, [run, trial["state"], number(trial["value"]), *settings, remark(trial)]


def render(sweep: Sweep, curves: dict[str, list[list[float]]]) -> str:
    ranked, names, metric = leaderboard(sweep), parameter_names(sweep), sweep["metric"] or "value"
    top = [
        trial["run"]
        for trial in ranked[: len(_COLOURS)]
        if trial["sound"] and trial["run"] and sweep["metric"]
    ]
    title = _text(f"Sweep {sweep['name'] or sweep['id']}")
    byline = (
        f"{sweep['id']}, by {sweep['owner']}, submitted {moment(sweep['created'])}: {sweep['state']}. "
        f"{summary(sweep)}"
    )
    parts = [f"<h1>{title}</h1><p>{_text(byline)}</p>"]
    if drawable := {run: curve for run, curve in curves.items() if len(curve) > 1}:
        parts.append(f"<h2>{_text(metric)} during each trial; the best are in their leaderboard colours</h2>")
        parts.append(_curves(top, drawable))
    if sweep["best"]:
        parts.append(f"<h2>{_text(metric)} against each parameter</h2>")
        parts += [_against(sweep, name) for name in names[:12]]
    if sweep["failures"]:
        groups = [
            ("", (group["count"], group["kind"], group["message"] or "", group["runs"][0]))
            for group in sweep["failures"]
        ]
        parts.append(f"<h2>Failures</h2>{_table(('Trials', 'Kind', 'Message', 'For example'), groups)}")
    rows = [_row(trial, names, top) for trial in ranked]
    parts.append(f"<h2>Leaderboard</h2>{_table(['Run', 'State', metric, *names, 'Note'], rows)}")
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{title}</title><style>{_STYLE}</style>"
    )
    return f'<!doctype html><html lang="en"><head>{head}</head><body>{"".join(parts)}</body></html>\n'
