"""Reads `[CONFIG] [key=value...]` into a Config."""

import difflib
import os
import re
import typing
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml

from trainer.config import CPU_DEFAULTS, Config
from trainer.errors import UsageError, first_line

SHIPPED = Path(__file__).parent / "configs"
MAX_FILE_BYTES = 65536
SETTINGS = {setting.name: setting for setting in fields(Config) if setting.metadata}
_OVERRIDE = re.compile(r"(?:--)?([\w.-]+)=(.*)", re.DOTALL)
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def parse(arguments: Sequence[str]) -> Config:
    overrides = [match for argument in arguments if (match := _OVERRIDE.fullmatch(argument))]
    names = [argument for argument in arguments if not _OVERRIDE.fullmatch(argument)]
    for name in names:
        if name.startswith("-") or name != names[0] or _normal(name) in SETTINGS:
            raise UsageError(
                f"cannot understand '{name}'. Give at most one CONFIG, then key=value; see --help."
            )
    from_file = _read_file(_find(names[0])) if names else {}
    typed = dict(_entry(match[1], match[2], "") for match in overrides)
    if "epochs" in typed:
        from_file.pop("steps", None)
    values = {key: value for key, value in (from_file | typed).items() if value is not None}
    return Config(**values, given=frozenset(values))


def usage() -> str:
    lines = ["usage: python -m trainer [CONFIG] [key=value...]", ""]
    lines += [f"CONFIG is a YAML file with these keys, or one of: {', '.join(_shipped())}", ""]
    for name, setting in SETTINGS.items():
        default = ",".join(setting.default) if isinstance(setting.default, tuple) else setting.default
        notes = [setting.metadata["doc"]]
        if setting.metadata["choices"]:
            notes.append(f"({', '.join(setting.metadata['choices'])})")
        if name in CPU_DEFAULTS:
            notes.append(f"({CPU_DEFAULTS[name]} on a CPU)")
        shown = f"{name}={'' if default is None else str(default).lower()}"
        lines.append(f"  {shown:22}{' '.join(notes)}")
    return "\n".join(lines)


def _shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}


def _find(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if shipped := _shipped().get(name.lower().removesuffix(".yaml")):
        return shipped
    raise UsageError(
        f"there is no configuration '{name}'. Name a YAML file or one of: {', '.join(_shipped())}."
    )


def _read_file(path: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, text, place in _pairs(path):
        key, value = _entry(name, text, place)
        if key in values:
            raise UsageError(f"{place}{key} is set twice. Keep one.")
        values[key] = value
    if path.parent == SHIPPED and "data" in values:
        values["data"] = str(SHIPPED / values["data"])
    return values


def _pairs(path: Path) -> Iterator[tuple[str, str, str]]:
    """Each key, its value as written, and its place. YAML's own typing would take `1e-4` for text."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(
            f"{path} is over {MAX_FILE_BYTES // 1024} KiB. If it is your data, write data={path}."
        )
    try:
        root = yaml.compose(path.read_bytes(), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "Write `key: value` lines."
        if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
            advice = "It holds no-break spaces, which YAML takes for text. Type plain ones."
        raise UsageError(f"{path}:{line}: not valid YAML: {error.problem}. {advice}") from None
    except yaml.YAMLError as error:
        raise UsageError(f"{path}: {first_line(error)}. Save it as UTF-8 text.") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply. Write `key: value` lines.") from None
    if root is None:
        return
    if not isinstance(root, yaml.MappingNode):
        raise UsageError(f"{path} must hold `key: value` lines, with a space after each colon.")
    for key, value in root.value:
        place = f"{path}:{key.start_mark.line + 1}: "
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(node, yaml.ScalarNode) for node in (key, *items)):
            raise UsageError(f"{place}settings do not nest. Write `key: value` or `key: [a, b]`.")
        yield key.value, ",".join(item.value for item in items), place


def _normal(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _entry(name: str, text: str, place: str) -> tuple[str, Any]:
    """The setting's own name and its typed value; None leaves it at its default."""
    key, text = _normal(name), text.strip()
    if key not in SETTINGS:
        likely = difflib.get_close_matches({"learning_rate": "lr"}.get(key, key), SETTINGS, n=1)
        advice = f"Did you mean '{likely[0]}'?" if likely else "See --help for the keys."
        raise UsageError(f"{place}unknown key '{name}'. {advice}")
    if text.lower() in ("", "~", "null", "[]"):
        return key, None
    declared = SETTINGS[key].type
    kind = next(iter(typing.get_args(declared)), declared)
    try:
        if typing.get_origin(declared) is tuple:
            return key, tuple(_value(key, kind, item.strip()) for item in text.strip("[]").split(","))
        return key, _value(key, kind, text)
    except ValueError as error:
        raise UsageError(f"{place}{key} must be {error}, not '{text[:80]}'.") from None


def _value(key: str, kind: object, text: str) -> object:
    limits = SETTINGS[key].metadata
    if kind is bool:
        if text.lower() not in _TRUTH:
            raise ValueError("true or false")
        return _TRUTH[text.lower()]
    if limits["choices"]:
        choice = text.lower().replace("-", "")
        if choice not in limits["choices"]:
            raise ValueError(f"one of {', '.join(limits['choices'])}")
        return choice
    if kind is str:
        return os.path.expanduser(text)
    low, high = limits["low"], limits["high"]
    wanted = ValueError(f"a {'whole ' if kind is int else ''}number from {low:g} to {high:,.0f}")
    try:
        number = float(text)
    except ValueError:
        raise wanted from None
    if not low <= number <= high or (kind is int and not number.is_integer()):
        raise wanted
    return int(number) if kind is int else number
