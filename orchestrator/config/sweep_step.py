"""The keys of a playbook's `sweep` step that say how to search."""

from __future__ import annotations

import os
import re
import time
import urllib.parse
from typing import Literal, get_args

from orchestrator.config import search_space
from orchestrator.config.document import Item
from orchestrator.protocol.batches import Reduce, Search

KEYS = (
    "parameters",
    "search",
    "trials",
    "seed",
    "minimize",
    "maximize",
    "reduce",
    "max_parallel",
    "until",
    "prune",
    "storage",
)
_METHODS: tuple[Literal["grid", "random", "tpe"], ...] = ("grid", "random", "tpe")
_TIME = re.compile(r"(?P<hour>\d\d?)(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?)? ?(?P<half>[ap]m)?")


def _time_of_day(item: Item) -> str:
    found = _TIME.fullmatch(item.word().lower())
    if (
        not found
        or not (found["minute"] or found["half"])
        or int(found["hour"]) > (12 if found["half"] else 23)
    ):
        raise item.error(f"`until` takes a time of day, not {item.text()!r}.", 'For example: until: "07:00"')
    hour = int(found["hour"])
    if found["half"]:
        hour = hour % 12 + (12 if found["half"] == "pm" else 0)
    return f"{hour:02}:{found['minute'] or '00'}:{found['second'] or '00'}"


def _own_zone() -> str:
    """Its name, and its offset for a node that does not know the name."""
    system = os.path.realpath("/etc/localtime").rpartition("zoneinfo/")[2]
    name = os.environ.get("TZ", "").lstrip(":") or system
    return f"{name} {time.localtime().tm_gmtoff}"


def _storage(item: Item) -> str:
    url = item.word()
    if re.match(r"[^/]*//[^/@]*:[^/]*@", url) or "password" in urllib.parse.parse_qs(url.partition("?")[2]):
        raise item.error(
            "`storage` holds a password, which would be recorded.",
            "Leave it out, and add `secret: PGPASSWORD`.",
        )
    if "://" not in url:
        raise item.error(
            "`storage` takes a database URL.", "For example: postgresql://optuna@db.example/studies"
        )
    return url


def read(step: Item, fields: dict[str, Item]) -> Search:
    if "parameters" not in fields:
        raise step.error("A sweep needs `parameters`.", "For example: parameters: {lr: [1e-4, 3e-4]}")
    space = search_space.read(fields["parameters"])
    method = fields["search"].choice(_METHODS) if "search" in fields else "grid"
    seed = fields["seed"].integer(0, 10**9) if "seed" in fields else int.from_bytes(os.urandom(3))
    hint = "`search: random` and `search: tpe` take a number of trials."
    if method == "grid" and "trials" in fields:
        raise fields["trials"].error("A grid runs every combination, so it takes no `trials`.", hint)
    if method != "grid" and "trials" not in fields:
        raise step.error(f"`search: {method}` needs `trials: N`.", hint)
    if method == "grid":
        params = search_space.grid(fields["parameters"], space)
        size = len(params)
    else:
        size = fields["trials"].integer(1, search_space.MAX_TRIALS)
        search_space.check_size(fields["parameters"], space, size)
        params = search_space.sample(space, size, seed) if method == "random" else []
    goals = [key for key in ("minimize", "maximize") if key in fields]
    prune = "prune" in fields and fields["prune"].flag()
    if len(goals) > 1 or (not goals and (prune or method == "tpe" or "storage" in fields)):
        raise step.error(
            "This sweep needs exactly one of `minimize` and `maximize`.", "For example: minimize: loss"
        )
    numbers = search_space.running_order(size) if method == "grid" else list(range(size))
    return Search(
        method=method,
        space=space,
        size=size,
        numbers=numbers,
        params=[params[number] for number in numbers] if params else [],
        seed=seed,
        metric=fields[goals[0]].word() if goals else None,
        maximize=goals == ["maximize"],
        reduce=fields["reduce"].choice(get_args(Reduce)) if "reduce" in fields else "last",
        max_parallel=fields["max_parallel"].integer(1, 1000) if "max_parallel" in fields else None,
        until=_time_of_day(fields["until"]) if "until" in fields else None,
        zone=_own_zone(),
        prune=prune,
        storage=_storage(fields["storage"]) if "storage" in fields else None,
    )
