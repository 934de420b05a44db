"""Cron expressions, as Debian's cron reads them."""

from __future__ import annotations

import datetime
import re
from typing import NamedTuple

from orchestrator.protocol.errors import UsageError

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]
_FIELDS: tuple[tuple[str, int, int, list[str]], ...] = (
    ("minute", 0, 59, []),
    ("hour", 0, 23, []),
    ("day", 1, 31, []),
    ("month", 1, 12, _MONTHS),
    ("weekday", 0, 7, _DAYS),
)
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_EXAMPLE = "Give minute, hour, day, month and weekday in quotes: '0 2 * * mon-fri' is 02:00 on weekdays."
_LONGEST_GAP_DAYS = 366 * 40  # 29 February on one weekday


class Cron(NamedTuple):
    text: str  # digits and `*,-/` only, so it is safe in a crontab
    values: list[set[int]]

    def matches_day(self, day: datetime.date) -> bool:
        by_date, by_weekday = day.day in self.values[2], day.isoweekday() % 7 in self.values[4]
        fields = self.text.split()
        # With both restricted, either is enough.
        both = fields[2].startswith("*") or fields[4].startswith("*")
        return day.month in self.values[3] and (by_date and by_weekday if both else by_date or by_weekday)

    def next_after(self, now: datetime.datetime) -> datetime.datetime | None:
        days = (now.date() + datetime.timedelta(days=ahead) for ahead in range(_LONGEST_GAP_DAYS))
        for day in filter(self.matches_day, days):
            for hour in sorted(self.values[1]):
                for minute in sorted(self.values[0]):
                    if (firing := datetime.datetime.combine(day, datetime.time(hour, minute))) > now:
                        return firing
        return None


def _field(text: str, label: str, low: int, high: int, names: list[str]) -> tuple[str, set[int]]:
    numeric = re.sub(
        "[a-z]+", lambda word: str(names.index(word[0][:3]) + low) if word[0][:3] in names else word[0], text
    )
    if label == "weekday":
        numeric = re.sub(r"(?<=[1-6]-)0\b", "7", numeric)  # fri-sun
    values: set[int] = set()
    for part in numeric.split(","):
        found = re.fullmatch(r"(\d\d?)|(?:\*|(\d\d?)-(\d\d?))(?:/(\d\d?))?", part, re.ASCII)
        first, last = (
            (int(found[1] or found[2] or low), int(found[1] or found[3] or high)) if found else (1, 0)
        )
        if not found or not low <= first <= last <= high or not int(found[4] or 1):
            raise UsageError(f"{text!r} is not a cron {label} ({low} to {high}).", _EXAMPLE)
        values.update(range(first, last + 1, int(found[4] or 1)))
    return numeric, {value % 7 for value in values} if label == "weekday" else values


def parse(expression: str) -> Cron:
    words = _SHORTHANDS.get(expression.strip().lower(), expression).lower().split()
    if len(words) != len(_FIELDS) or len(expression) > 500:
        raise UsageError(
            f"{expression[:100]!r} does not have the five fields of a cron expression.", _EXAMPLE
        )
    fields = [_field(word, *field) for word, field in zip(words, _FIELDS)]
    cron = Cron(" ".join(text for text, _ in fields), [values for _, values in fields])
    if cron.next_after(datetime.datetime.now()) is None:
        raise UsageError(f"{expression!r} would never fire.", "Check the day and the month.")
    return cron
