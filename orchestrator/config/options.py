"""Run options as files give them: the same checks, with the line of the value."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from orchestrator.config import run_options
from orchestrator.config.document import Item
from orchestrator.config.run_options import RunOptions
from orchestrator.protocol.errors import UsageError
from orchestrator.protocol.records import GpuRequest

KEYS = (
    *("target", "gpus", "name", "replace", "env", "secret", "secrets", "venv", "timeout", "retries"),
    *("stall_after", "stop_on", "after", "input", "inputs", "metric_pattern"),
)


@contextlib.contextmanager
def at(item: Item) -> Iterator[None]:
    """Gives a check's complaint the item's line."""
    try:
        yield
    except UsageError as error:
        raise (
            error
            if error.message.startswith(item.error("").message.partition(":")[0])
            else item.error(error.message, error.hint)
        ) from None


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


def read(fields: dict[str, Item]) -> RunOptions:
    options = RunOptions()
    for key, item in fields.items():
        with at(item):
            if key in ("target", "venv"):
                options[key] = item.word()
            elif key in ("timeout", "stall_after"):
                options[key] = item.duration()
            elif key == "gpus":
                options[key] = gpus(item)
            elif key == "name":
                options[key] = run_options.name(item.word())
            elif key == "replace":
                options[key] = item.flag()
            elif key == "env":
                options[key] = environment(item)
            elif key == "retries":
                options[key] = item.integer(0, run_options.MAX_RETRIES)
            elif key == "stop_on":
                options[key] = run_options.alerts([word.text() for word in item.words()])
            elif key == "after":
                options[key] = [word.word() for word in item.words()]
            elif key == "metric_pattern":
                options[key] = run_options.metric_pattern(item.text())
            elif key in ("secret", "secrets"):
                options["secrets"] = [run_options.variable(word.word()) for word in item.words()]
            elif key in ("input", "inputs"):
                options["inputs"] = assignments(item)
                for label, value in options["inputs"].items():
                    run_options.input_(label, value)
    return options
