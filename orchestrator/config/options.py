"""Run options as files give them: the same checks, with the line of the value."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import cast

from orchestrator.config import run_options
from orchestrator.config.document import Item, PlacedError
from orchestrator.config.run_options import RunOptions
from orchestrator.protocol.errors import UsageError
from orchestrator.protocol.records import GpuRequest


@contextlib.contextmanager
def at(item: Item) -> Iterator[None]:
    """Gives a check's complaint the item's line."""
    try:
        yield
    except PlacedError:
        raise
    except UsageError as error:
        raise item.error(error.message, error.hint) from None


def gpus(item: Item) -> GpuRequest:
    with at(item):
        return run_options.gpus(item.text())


def assignments(item: Item) -> dict[str, str]:
    """A mapping, or a list of `NAME=VALUE` as on the command line."""
    if item.is_mapping:
        return item.texts()
    pairs = {}
    for entry in item.items():
        name, equals, value = entry.text().partition("=")
        if not equals:
            raise entry.error(f"`{item.name}` takes `NAME: VALUE` lines, or a list of NAME=VALUE.")
        pairs[name] = value
    return pairs


def environment(item: Item) -> dict[str, str]:
    with at(item):
        return {run_options.variable(name): value for name, value in assignments(item).items()}


def _inputs(item: Item) -> dict[str, str]:
    inputs = assignments(item)
    for label, value in inputs.items():
        run_options.input_(label, value)
    return inputs


_READERS: dict[str, Callable[[Item], object]] = {
    "target": Item.word,
    "gpus": gpus,
    "name": lambda item: run_options.name(item.word()),
    "replace": Item.flag,
    "env": environment,
    "secrets": lambda item: [run_options.variable(word.word()) for word in item.words()],
    "venv": Item.word,
    "timeout": Item.duration,
    "retries": lambda item: item.integer(0, run_options.MAX_RETRIES),
    "stall_after": Item.duration,
    "stop_on": lambda item: run_options.alerts([word.text() for word in item.words()]),
    "after": lambda item: [word.word() for word in item.words()],
    "inputs": _inputs,
    "metric_pattern": lambda item: run_options.metric_pattern(item.text()),
}
_AS_ON_THE_COMMAND_LINE = {"secret": "secrets", "input": "inputs"}
KEYS = (*_READERS, *_AS_ON_THE_COMMAND_LINE)


def read(fields: dict[str, Item]) -> RunOptions:
    options: dict[str, object] = {}
    for key in fields.keys() & KEYS:
        option = _AS_ON_THE_COMMAND_LINE.get(key, key)
        with at(fields[key]):
            if option in options:
                raise UsageError(f"`{option}` is given twice, in singular and plural.", "Keep one.")
            options[option] = _READERS[option](fields[key])
    return cast(RunOptions, options)
