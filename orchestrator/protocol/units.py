"""Sizes and durations, as people read and type them."""

from __future__ import annotations

import re

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?)\s*"


def parse_duration(value: str | float) -> float:
    """Seconds, from a number of them, `90s`, `1h30m`, `2 days` or `01:30:00`."""
    text = str(value).strip().lower()
    seconds = 0.0
    if re.fullmatch(r"\d+(\.\d+)?(e\+?\d)?", text):
        seconds = float(text)
    elif re.fullmatch(r"\d+:\d\d:\d\d", text):
        seconds = sum(int(part) * unit for part, unit in zip(text.split(":"), (3600, 60, 1)))
    elif re.fullmatch(f"(?:{_PART})+", text):
        seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in re.findall(_PART, text))
    if not 0 < seconds <= 3650 * _SECONDS["d"]:
        raise ValueError(f"{value!r} is not a duration such as 90s, 45m or 1h30m")
    return seconds


def format_duration(seconds: float) -> str:
    whole = max(0, int(seconds))
    for large, small in (("d", "h"), ("h", "m"), ("m", "s")):
        count, rest = divmod(whole, _SECONDS[large])
        if count:
            return f"{count}{large}{rest // _SECONDS[small]:02d}{small}"
    return f"{whole}s"


def format_size(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
