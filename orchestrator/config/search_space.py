"""A sweep's parameters, and the trials that they stand for."""

from __future__ import annotations

import itertools
import math
import random
import re

from orchestrator.config.document import Item
from orchestrator.protocol.batches import Range

MAX_TRIALS = 10_000
MAX_PARAMETER_BYTES = 4 << 20
Space = dict[str, list[str] | Range]


def _range(item: Item) -> Range:
    fields = item.fields(("low", "high", "log", "integer"))
    if not fields.keys() >= {"low", "high"}:
        raise item.error(
            f"`{item.name}` needs both `low` and `high`.", "Or give a list of values: [1, 2, 3]."
        )
    low, high = fields["low"].number(), fields["high"].number()
    log = "log" in fields and fields["log"].flag()
    whole = all(re.fullmatch(r"[-+]?\d+", fields[end].word()) for end in ("low", "high"))
    if not low < high or (log and low <= 0) or max(abs(low), abs(high)) > 1e15:
        raise item.error(f"`{item.name}` needs low < high, both within 1e15, and low > 0 if it is `log`.")
    if whole and "integer" not in fields and high - low == 1:
        raise item.error(
            f"`{item.name}` could mean {low:.0f} or {high:.0f}, or any number between.",
            f"Write [{low:.0f}, {high:.0f}] for the first, or low: {low:.1f} for the second.",
        )
    integer = fields["integer"].flag() if "integer" in fields else whole
    if integer and not (low.is_integer() and high.is_integer()):
        raise item.error(f"`{item.name}` is an integer, so its bounds must be whole.")
    return Range(low=low, high=high, log=log, integer=integer)


def read(item: Item) -> Space:
    space: Space = {}
    for name, values in item.entries().items():
        if not re.fullmatch(r"[A-Za-z_][\w.-]*", name):
            raise values.error(f"{name!r} cannot be a parameter.", "Use letters, digits, _ . and -.")
        if values.is_mapping:
            space[name] = _range(values)
            continue
        texts = [value.text() for value in values.items()]
        if not texts:
            raise values.error(f"The parameter `{name}` has no values.", "For example: [1e-4, 3e-4]")
        if values.is_bare and "," in texts[0]:
            raise values.error(
                f"`{name}` could be one value or several.",
                "Put [ ] around a list, or quotes around one value.",
            )
        space[name] = texts
    if not space:
        raise item.error("`parameters` is empty.", "For example: parameters: {lr: [1e-4, 3e-4]}")
    return space


def grid(item: Item, space: Space) -> list[dict[str, str]]:
    axes = []
    for name, values in space.items():
        if not isinstance(values, list):
            raise item.entries()[name].error(
                f"A grid needs a list of values for `{name}`.", "For a range, use `search: random`."
            )
        axes.append(values)
    if (size := math.prod(map(len, axes))) > MAX_TRIALS:
        count = f"{size:,}" if size < 10**30 else "more than 1e30"
        raise item.error(
            f"The grid has {count} trials, over the limit of {MAX_TRIALS:,}.",
            "Use fewer values, or `search: random` with `trials: N`.",
        )
    check_size(item, space, size)
    return [dict(zip(space, values, strict=True)) for values in itertools.product(*axes)]


def check_size(item: Item, space: Space, trials: int) -> None:
    each = sum(
        len(name) + 8 + (max(map(len, values)) if isinstance(values, list) else 12)
        for name, values in space.items()
    )
    if each * trials > MAX_PARAMETER_BYTES:
        raise item.error(
            f"The trials' parameters come to over {MAX_PARAMETER_BYTES >> 20} MiB.",
            "Pass long values in files.",
        )


def _draw(values: list[str] | Range, dice: random.Random) -> str:
    if isinstance(values, list):
        return dice.choice(values)
    low, high = values["low"], values["high"]
    if values["integer"]:
        high += 1  # rounding down then gives the highest its share
    if values["log"]:
        drawn = math.exp(dice.uniform(math.log(low), math.log(high)))
    else:
        drawn = dice.uniform(low, high)
    if values["integer"]:
        return str(int(min(max(math.floor(drawn), low), values["high"])))
    short = f"{drawn:.6g}"
    return short if low <= float(short) <= high else repr(min(max(drawn, low), high))


def sample(space: Space, count: int, seed: int) -> list[dict[str, str]]:
    """No combination is drawn twice while there are fresh ones to be had."""
    dice, trials, seen = random.Random(seed), [], set()
    for _ in range(count):
        for _ in range(30):
            values = tuple(_draw(axis, dice) for axis in space.values())
            if values not in seen:
                break
        seen.add(values)
        trials.append(dict(zip(space, values, strict=True)))
    return trials


def running_order(count: int) -> list[int]:
    """The first, last and middle trials go first, so that one bad corner does not halt the sweep."""
    return list(dict.fromkeys([0, count - 1, count // 2, *range(count)]))
