"""Checks JSON from a container, or from a file that may be damaged, against our typed records."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from orchestrator.protocol.errors import OrchestratorError

T = TypeVar("T")
Check = Callable[[Any], bool]
_REPLY = "The target's reply"


class Malformed(OrchestratorError):
    """A value lacks the shape that its type promises."""


def malformed(source: str = _REPLY) -> Malformed:
    return Malformed(f"{source} is malformed.", "`orchestrator doctor` checks the target.")


def conform(value: Any, shape: type[T], source: str = _REPLY) -> T:
    """Returns `value` itself, extra keys included, so that old code keeps what newer code wrote."""
    if not _checker(shape)(value):  # type: ignore[arg-type]
        raise malformed(source)
    return value  # type: ignore[no-any-return]


@functools.cache
def _checker(shape: Any) -> Check:
    origin, arguments = get_origin(shape), get_args(shape)
    if shape is Any:
        return lambda value: True
    if shape is int:
        return lambda value: type(value) is int and abs(value) < 1 << 63
    if shape is float:
        return lambda value: type(value) in (int, float) and abs(value) <= 1e308 and math.isfinite(value)
    if shape in (str, bool, type(None)):
        return lambda value: type(value) is shape
    if origin is Literal:
        return lambda value: value in arguments
    if origin is list:
        item = _checker(arguments[0])
        return lambda value: type(value) is list and all(map(item, value))
    if origin is dict:
        entry = _checker(arguments[1])
        return lambda value: type(value) is dict and all(map(entry, value.values()))
    if origin is Union or type(shape).__name__ == "UnionType":
        choices = [_checker(argument) for argument in arguments]
        return lambda value: any(choice(value) for choice in choices)
    fields = [(name, _checker(hint)) for name, hint in get_type_hints(shape).items()]
    required = shape.__required_keys__
    return lambda value: (
        type(value) is dict
        and value.keys() >= required
        and all(check(value[name]) for name, check in fields if name in value)
    )
