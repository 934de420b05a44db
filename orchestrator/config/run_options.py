"""The options of `run` and `train`, and the one place where they are checked, whoever gives them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, cast, get_args

from orchestrator.protocol.errors import UsageError
from orchestrator.protocol.records import AlertKind, GpuRequest, Input
from orchestrator.protocol.units import parse_duration

MAX_GPUS = 64
MAX_RETRIES = 100
MAX_COMMAND_BYTES = 120_000  # Linux allows one argument 128 KiB

Reference = str | Mapping[str, Any]  # a run or sweep, or how it is named on the command line


class RunOptions(TypedDict, total=False):
    target: str | None  # a target, or a group to find room in
    gpus: int | Literal["all"] | None
    name: str | None
    replace: bool  # stop your run of this name (or your last), and take its GPUs
    env: Mapping[str, str]
    secrets: Sequence[str]  # names of variables here, passed on and never recorded
    venv: str | None
    timeout: float | str | None  # seconds, or text such as "1h30m"
    retries: int
    stall_after: float | str | None
    stop_on: Sequence[str]
    after: Sequence[Reference] | Reference  # runs or sweeps that must succeed first
    inputs: Mapping[str, Reference]  # NAME to RUN[:PATH] or SWEEP:best[:PATH]
    metric_pattern: str | None  # a regular expression with a named group for each metric


def command(words: Sequence[str]) -> list[str]:
    if isinstance(words, str):
        raise UsageError("A command is a list of words, not one string.", 'Write ["python", "train.py"].')
    argv = [str(word) for word in words]
    if not argv or not argv[0]:
        raise UsageError("There is no command to run.", "For example: orchestrator run -- python train.py")
    if any("\0" in word for word in argv) or sum(map(len, argv)) > MAX_COMMAND_BYTES:
        raise UsageError(
            f"The command holds a NUL, or is over {MAX_COMMAND_BYTES:,} bytes.", "Pass data in a file."
        )
    return argv


def gpus(value: object) -> GpuRequest:
    if value is None:
        return None
    if (text := str(value).strip().lower()) == "all":
        return "all"
    if not (text.isascii() and text.isdigit() and len(text) < 4 and int(text) <= MAX_GPUS):
        raise UsageError(
            f"GPUs are a count up to {MAX_GPUS}, or `all`, not {value!r}.", "The queue chooses which ones."
        )
    return int(text)


def name(value: str | None) -> str | None:
    if value is None:
        return None
    fits = 0 < len(value) <= 100 and value.isprintable() and value == value.strip()
    if not fits or ":" in value or value == "last":
        raise UsageError(
            f"{value!r} cannot be a name.", "Use up to 100 printable characters, without `:`, and not `last`."
        )
    return value


def variable(key: str, value: str = "") -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) or "\0" in value:
        raise UsageError(f"{key!r} cannot be an environment variable.", "Use letters, digits and _.")
    if key == "CUDA_VISIBLE_DEVICES":
        raise UsageError(
            "CUDA_VISIBLE_DEVICES is set by the queue, so that no GPU is used twice.", "Use --gpus N."
        )
    return key


def duration(value: float | str | None, option: str) -> float | None:
    try:
        return None if value is None else parse_duration(value)
    except ValueError as error:
        raise UsageError(f"{option}: {error}.") from None


def retries(value: int) -> int:
    if not isinstance(value, int) or not 0 <= value <= MAX_RETRIES:
        raise UsageError(f"Retries are a whole number from 0 to {MAX_RETRIES}, not {value!r}.")
    return value


def alerts(values: Sequence[str]) -> list[AlertKind]:
    words = ",".join([values] if isinstance(values, str) else values).lower().replace("_", "-").split(",")
    kinds = [word.strip() for word in words if word.strip() not in ("", "none")]
    for kind in kinds:
        if kind not in get_args(AlertKind):
            raise UsageError(
                f"There is no alert {kind!r}.", f"Choose from: {', '.join(get_args(AlertKind))}."
            )
    return cast("list[AlertKind]", kinds)


def reference(value: Reference) -> str:
    return str(value["id"] if isinstance(value, Mapping) else value)


def input_(label: str, given: Reference) -> tuple[Input, bool]:
    """The input with its source as typed, and whether that source must be a sweep."""
    value = reference(given) + (":best" if isinstance(given, Mapping) and "trials" in given else "")
    source, _, path = value.partition(":")
    best = path == "best" or path.startswith("best:")
    path = posixpath.normpath(path[5:] if best else path)
    if (
        not re.fullmatch(r"\w[\w.-]*", label)
        or not source
        or path.startswith("/")
        or path.split("/")[0] == ".."
    ):
        raise UsageError(
            f"{label}={value} is not an input.", "Write NAME=RUN, NAME=RUN:PATH or NAME=SWEEP:best[:PATH]."
        )
    return Input(name=label, source=source, path=path), best


def regex(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(
            f"{pattern!r} is not a regular expression: {error}.",
            "Put a backslash before ( [ * + ? to mean them as text.",
        ) from None


def metric_pattern(pattern: str | None) -> str | None:
    if pattern is not None and not regex(pattern).groupindex:
        raise UsageError(
            "The metric pattern names no metric.", r"Use a named group: 'acc (?P<accuracy>\S+)'."
        )
    return pattern
