"""The format of a playbook. The whole file is checked before anything starts."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

import yaml

from orchestrator.config import document, options, run_options, sweep_step
from orchestrator.config.document import Item, canonical, likely
from orchestrator.config.run_options import RunOptions
from orchestrator.config.substitution import TEXT, TOP_KEYS, Variables, override
from orchestrator.protocol.batches import Search
from orchestrator.protocol.curves import metric_key

MAX_STEPS = 200
QUEUED_VERBS = ("run", "train", "sweep")
# The verbs that need the laptop: each one's keys, of which the first may stand alone, and those it must have.
LAPTOP_VERBS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "deploy": (("target",), ()),
    "push": (("source", "destination", "target"), ("source", "destination")),
    "env_sync": (("target",), ()),
    "doctor": (("target",), ()),
    "exec": (("command", "target", "run", "venv"), ("command",)),
    "logs": (("run", "tail", "grep"), ()),
    "diagnose": (("run",), ()),
    "metrics": (("run",), ()),
    "pull": (("run", "path", "output", "force"), ()),
    "src_grep": (("pattern", "package", "target"), ("pattern",)),
    "src_locate": (("message", "package", "target"), ("message",)),
}
# These change the target, so they cannot come between steps that are all submitted at once.
_CHANGING_VERBS = ("push", "env_sync", "exec")
# Unless told which run, these look at the step before.
_LOOKING_VERBS = ("logs", "diagnose", "metrics", "pull")


@dataclasses.dataclass
class PlannedStep:
    verb: str
    item: Item  # for complaints that arise later
    command: list[str] = dataclasses.field(default_factory=list)  # for the trainer, only its arguments
    trainer: bool = False
    options: RunOptions = dataclasses.field(default_factory=RunOptions)
    search: Search | None = None
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)  # of a laptop verb


@dataclasses.dataclass
class Plan:
    name: str
    target: str | None
    steps: list[PlannedStep]


def _words(item: Item) -> list[str]:
    with options.at(item):
        return run_options.command([word.text() for word in item.items()])


def _command(step: Item, fields: dict[str, Item]) -> list[str]:
    if "command" not in fields:
        raise step.error(f"`{step.name}` needs a `command`.", "For example: command: [python, train.py]")
    return _words(fields["command"])


def _trainer_words(fields: dict[str, Item]) -> list[str]:
    settings = {}
    if (given := fields.get("settings")) and given.is_mapping:
        for key, value in given.entries().items():
            if value.is_list:
                settings[key] = f"[{', '.join(part.text() for part in value.items())}]"
            else:
                settings[key] = value.text()
    elif given:
        settings = options.assignments(given)
    return [
        *([fields["config"].word()] if "config" in fields else []),
        *(f"{key}={value}" for key, value in settings.items()),
    ]


def _fields(item: Item, known: tuple[str, ...], alone: str) -> dict[str, Item]:
    if item.is_mapping and "config" in known:
        for name, value in item.entries().items():
            if canonical(name) in ("model", "data", "output", "workers", "steps", "layers", "lr", "epochs"):
                raise value.error(
                    f"`{name}` is a setting of the trainer.",
                    f"Put it under `settings`: settings: {{{name}: ...}}",
                )
    return item.fields(known) if item.is_mapping or item.is_null else {alone: item}


def _sweep(item: Item) -> PlannedStep:
    fields = item.fields((*options.KEYS, *sweep_step.KEYS, "command", "train"))
    trainer = "train" in map(canonical, item.entries())
    if trainer and "command" in fields:
        raise item.error("A sweep takes `command` or `train`, not both.")
    search, chosen = sweep_step.read(item, fields), options.read(fields)
    if (pattern := chosen.get("metric_pattern")) and search["metric"]:
        groups = [metric_key(name) for name in run_options.regex(pattern).groupindex]
        if metric_key(search["metric"]) not in groups:
            raise fields["metric_pattern"].error(
                f"The pattern has no group named {search['metric']!r}.", likely(search["metric"], groups)
            )
    if "train" in fields:
        command = _trainer_words(_fields(fields["train"], ("config", "settings"), "config"))
    else:
        command = [] if trainer else _command(item, fields)
    text = "\0".join([*command, *chosen.get("env", {}).values()])
    unused = [name for name in search["space"] if f"{{{name}}}" not in text]
    if unused and not trainer:
        stray = [name for name in re.findall(r"\{([\w.-]+)\}", text) if name not in search["space"]]
        hint = (
            f"It has {{{stray[0]}}}. {likely(stray[0], unused)}"
            if stray
            else f'Add a word such as "--{unused[0]}={{{unused[0]}}}".'
        )
        raise fields["command"].error(f"The command never uses the parameter `{unused[0]}`.", hint)
    if chosen.get("replace"):
        raise fields["replace"].error(
            "A sweep cannot `replace`.", "Stop the old one with `orchestrator sweep stop`."
        )
    chosen.setdefault("stop_on", ["thread-died", "stalled", "nan-loss"])
    command += [f"{name}={{{name}}}" for name in unused]  # the trainer takes them as settings
    return PlannedStep("sweep", item, command, trainer, chosen, search)


def _argument(key: str, item: Item) -> object:
    if key == "command":
        return _words(item)
    if key == "tail":
        return item.integer(0, 10**9)
    if key == "force":
        return item.flag()
    if key in ("grep", "pattern"):
        with options.at(item):
            run_options.regex(item.text())
    return item.word() if key == "run" else item.text()


def _laptop_step(verb: str, item: Item) -> PlannedStep:
    known, required = LAPTOP_VERBS[verb]
    fields = _fields(item, known, known[0])
    if missing := [key for key in required if key not in fields]:
        raise item.error(f"`{item.name}` needs `{missing[0]}`.")
    return PlannedStep(verb, item, arguments={key: _argument(key, value) for key, value in fields.items()})


def _step(entry: Item) -> PlannedStep:
    verbs = (*QUEUED_VERBS, *LAPTOP_VERBS)
    if entry.is_mapping:
        parts = entry.entries()
    else:  # a verb alone, such as `- deploy`
        parts = {entry.word(): entry.child(yaml.MappingNode("", [], entry.node.start_mark), entry.word())}
    if len(parts) != 1:
        raise entry.error(
            f"A step has one verb, and this has: {', '.join(parts) or 'none'}.",
            "Indent the verb's options beneath it.",
        )
    ((name, item),) = parts.items()
    verb = {"why": "diagnose"}.get(canonical(name), canonical(name))
    if verb not in verbs:
        raise entry.error(f"There is no verb {name!r}.", likely(name, verbs))
    if verb == "run":
        fields = _fields(item, (*options.KEYS, "command"), "command")
        return PlannedStep(verb, item, _command(item, fields), options=options.read(fields))
    if verb == "train":
        fields = _fields(item, (*options.KEYS, "config", "settings"), "config")
        return PlannedStep(verb, item, _trainer_words(fields), trainer=True, options=options.read(fields))
    return _sweep(item) if verb == "sweep" else _laptop_step(verb, item)


def _check_order(steps: list[PlannedStep]) -> None:
    queued = [index for index, step in enumerate(steps) if step.verb in QUEUED_VERBS]
    names = set()
    for index, step in enumerate(steps):
        if queued and queued[0] < index < queued[-1] and step.verb in _CHANGING_VERBS:
            raise step.item.error(
                f"`{step.item.name}` cannot come between queued steps, which are all submitted at once.",
                "Move it before the first of them, or make it a `run`.",
            )
        follows_a_run = bool(queued) and queued[0] < index
        if step.verb in _LOOKING_VERBS and "run" not in step.arguments and not follows_a_run:
            raise step.item.error(
                f"`{step.item.name}` has no earlier step to look at.", "Name a run: run: last"
            )
        if (name := step.options.get("name")) and name in names:
            raise step.item.error(f"Two steps are named {name!r}.", "Rename one.")
        names.add(name)


def _variables(item: Item) -> dict[str, str]:
    entries = item.entries()
    for name, value in entries.items():
        # What comes from `--set` has no place in the file, and is data whatever it holds.
        inner = [other for other in re.findall(r"\{([^{}]+)\}", value.text()) if other in entries]
        if inner and value.node.start_mark:
            raise value.error(
                f"The variable `{name}` holds {{{inner[0]}}}, and variables are not filled into each other.",
                "Write both where they are used.",
            )
    return item.texts()


def parse(data: bytes, path: str, overrides: Mapping[str, str]) -> Plan:
    root = document.parse(data, path, "the playbook")
    if root.is_list:
        pair = (yaml.ScalarNode(TEXT, "steps"), root.node)
        root = root.child(yaml.MappingNode("", [pair], root.node.start_mark), root.name)
    for key, value in overrides.items():
        override(root, key, value)
    fields = root.fields(TOP_KEYS)
    variables = Variables(_variables(fields["vars"]) if "vars" in fields else {})
    fields = {key: item.child(variables.fill(item), key) for key, item in fields.items()}
    unused = [name for name in variables.values if name not in variables.used]
    # A `--set STEP.key` may have replaced a variable's only use.
    if unused and set(overrides) <= {*variables.values, *TOP_KEYS}:
        others = ", ".join(f"{{{word}}}" for word in sorted(variables.used - set(variables.values)))
        raise fields["vars"].error(
            f"Nothing uses the variable `{unused[0]}`.",
            f"Write it as {{{unused[0]}}}. The steps also have: {others or 'no other'}.",
        )
    entries = fields["steps"].items() if "steps" in fields else []
    if not 0 < len(entries) <= MAX_STEPS:
        raise root.error(
            f"A playbook needs from 1 to {MAX_STEPS} `steps`.", "For example: steps: [{run: python train.py}]"
        )
    steps = [_step(entry) for entry in entries]
    _check_order(steps)
    name = re.sub(r"[^\w.-]+", "-", os.path.splitext(os.path.basename(path))[0])[:100] or "playbook"
    if any(step.options.get("name") == name for step in steps):
        name += ".yaml"  # so that the name still finds the step
    with options.at(fields.get("name", root)):
        name = run_options.name(fields["name"].word() if "name" in fields else name) or name
    return Plan(name, fields["target"].word() if "target" in fields else None, steps)
