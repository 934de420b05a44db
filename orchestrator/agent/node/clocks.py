"""Times of day, in a person's own time zone."""

from __future__ import annotations

import datetime
import re
import zoneinfo


def _zone(name: str) -> datetime.tzinfo:
    """`name` is a zone, a space, and its present offset in seconds for a node that lacks the zone."""
    key, _, offset = name.rpartition(" ")
    try:
        return zoneinfo.ZoneInfo(key)
    except (KeyError, ValueError, OSError):
        return datetime.timezone(datetime.timedelta(seconds=int(offset)))


def next_time_of_day(clock: str, zone: str, now: float) -> float:
    """When the clocks there next show `HH:MM` or `HH:MM:SS`."""
    hour, minute, second = [*map(int, re.findall(r"\d+", clock)), 0][:3]
    today = datetime.datetime.fromtimestamp(now, _zone(zone)).replace(
        hour=hour, minute=minute, second=second, microsecond=0
    )
    return (today if today.timestamp() > now else today + datetime.timedelta(days=1)).timestamp()
