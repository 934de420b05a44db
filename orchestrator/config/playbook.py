"""The format of a playbook. The whole file is checked before anything starts."""

from __future__ import annotations

import dataclasses
import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

import yaml

from orchestrator.config import document, options, run_options, sweep_step
from orchestrator.config.document import Item, canonical, likely
from orchestrator.config.run_options import RunOptions
from orchestrator.protocol.batches import Search, fill_in
from orchestrator.protocol.errors import UsageError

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
_SHELL_WORDS = {"&&", "||", "|", ";", ">", ">>", "<", "2>&1", "&"}
_TEXT = "tag:yaml.org,2002:str"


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


class _Variables:
    """Fills `{name}` from `vars` into values, after a command has been split into words."""

    def __init__(self, values: dict[str, str]) -> None:
        self.values = values

    def fill(self, item: Item, depth: int = 0) -> yaml.Node:
        node = item.node
        if depth > document.MAX_DEPTH:
            raise item.error("An alias refers to itself.")
        if isinstance(node, yaml.SequenceNode):
            return yaml.SequenceNode(
                node.tag, [self.fill(child, depth + 1) for child in item.items()], node.start_mark
            )
        if isinstance(node, yaml.MappingNode):
            if (
                node.flow_style
                and len(node.value) == 1
                and node.value[0][1].value == ""
                and node.value[0][1].style in (None, "")
            ):
                # An unquoted {name}, which YAML takes for a mapping.
                return yaml.ScalarNode(
                    _TEXT, fill_in(f"{{{node.value[0][0].value}}}", self.values), node.start_mark, style='"'
                )
            pairs = [
                (key, self.fill(_split(item.child(value, str(key.value))), depth + 1))
                for key, value in node.value
            ]
            return yaml.MappingNode(node.tag, pairs, node.start_mark)
        assert isinstance(node, yaml.ScalarNode)
        return yaml.ScalarNode(node.tag, fill_in(node.value, self.values), node.start_mark, style=node.style)


def _split(item: Item) -> Item:
    """A command given as one line becomes its words, as a shell would part them."""
    if (
        canonical(item.name) not in ("command", "run", "exec")
        or item.is_list
        or item.is_mapping
        or item.is_null
    ):
        return item
    try:
        words = shlex.split(item.text())
    except ValueError as error:
        raise item.error(f"The command cannot be split into words: {error}.", "Write it as a list.") from None
    if _SHELL_WORDS & set(words) or "\n" in item.text().strip() or (words and re.match(r"\w+=", words[0])):
        raise item.error(
            "This command needs a shell, and none is used.",
            'Write [sh, -c, "..."], or use `env` and several steps.',
        )
    nodes = [yaml.ScalarNode(_TEXT, word, item.node.start_mark, style='"') for word in words]
    return item.child(yaml.SequenceNode("", nodes, item.node.start_mark), item.name)


def _command(step: Item, fields: dict[str, Item]) -> list[str]:
    if "command" not in fields:
        raise step.error(f"`{step.name}` needs a `command`.", "For example: command: [python, train.py]")
    with options.at(fields["command"]):
        return run_options.command([word.text() for word in fields["command"].items()])


def _trainer_words(fields: dict[str, Item]) -> list[str]:
    settings = options.assignments(fields["settings"]) if "settings" in fields else {}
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
    if trainer:
        command = (
            _trainer_words(_fields(fields["train"], ("config", "settings"), "config"))
            if "train" in fields
            else []
        )
    else:
        command = _command(item, fields)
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
    return PlannedStep(
        "sweep", item, [*command, *(f"{name}={{{name}}}" for name in unused)], trainer, chosen, search
    )


def _laptop_step(verb: str, item: Item) -> PlannedStep:
    known, required = LAPTOP_VERBS[verb]
    fields = _fields(item, known, known[0])
    for key in set(required) - set(fields):
        raise item.error(f"`{item.name}` needs `{key}`.")
    arguments: dict[str, Any] = {}
    for key, value in fields.items():
        if key == "command":
            arguments[key] = _command(item, fields)
        elif key == "run":  # split into words, since it shares its name with the verb
            arguments[key] = " ".join(word.text() for word in value.items())
        else:
            arguments[key] = (
                value.integer(0, 10**9) if key == "tail" else value.flag() if key == "force" else value.text()
            )
        if key in ("grep", "pattern"):
            with options.at(value):
                run_options.regex(arguments[key])
    return PlannedStep(verb, item, arguments=arguments)


def _step(entry: Item) -> PlannedStep:
    verbs = (*QUEUED_VERBS, *LAPTOP_VERBS)
    parts = (
        entry.entries()
        if entry.is_mapping
        else {entry.word(): entry.child(yaml.MappingNode("", [], entry.node.start_mark), entry.word())}
    )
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


def _put(item: Item, path: list[str], value: yaml.Node) -> None:
    """Sets a key beneath a mapping, making the mappings on the way."""
    if not item.is_mapping:
        raise UsageError(f"--set cannot put `{path[0]}` into `{item.name}`, which is not a mapping.")
    earlier = next(
        (node for key, node in item.node.value if canonical(str(key.value)) == canonical(path[0])), None
    )
    if path[1:]:
        inner = (
            yaml.MappingNode("", list(earlier.value))
            if isinstance(earlier, yaml.MappingNode)
            else earlier or yaml.MappingNode("", [])
        )
        _put(item.child(inner, path[0]), path[1:], value)
        value = inner
    kept = [pair for pair in item.node.value if canonical(str(pair[0].value)) != canonical(path[0])]
    item.node.value = [*kept, (yaml.ScalarNode(_TEXT, path[0]), value)]


def _override(root: Item, key: str, text: str) -> None:
    """`--set` names a variable, a top-level key, or STEP.key, where STEP is a step's name or number."""
    fields = root.fields(_TOP_KEYS)
    variables = list(fields["vars"].entries()) if "vars" in fields else []
    value: yaml.Node = yaml.ScalarNode(_TEXT, text, style='"')
    if key in variables or key in ("target", "name"):
        return _put(root, ["vars", key] if key in variables else [key], value)
    if text.startswith("["):
        value = document.parse(text.encode(errors="replace"), "--set", key).node
    steps: dict[str, Item] = {}
    for number, entry in enumerate(fields["steps"].items() if "steps" in fields else [], 1):
        for body in entry.entries().values() if entry.is_mapping else ():
            named = body.entries().get("name") if body.is_mapping else None
            steps.update(dict.fromkeys([str(number), *([named.text()] if named else [])], body))
    step, _, rest = key.partition(".")
    if step not in steps or not rest:
        known = [*variables, "target", *(f"{name}.KEY" for name in steps if not name.isdigit())]
        raise UsageError(f"--set {key}: the playbook has no such variable or step.", likely(key, known))
    return _put(steps[step], rest.split(".", 2 if rest.startswith("train.") else 1), value)


_TOP_KEYS = ("name", "target", "vars", "steps")


def _check_order(steps: list[PlannedStep]) -> None:
    queued = [index for index, step in enumerate(steps) if step.verb in QUEUED_VERBS]
    names = set()
    for index, step in enumerate(steps):
        if queued and queued[0] < index < queued[-1] and step.verb in _CHANGING_VERBS:
            raise step.item.error(
                f"`{step.item.name}` cannot come between queued steps, which are all submitted at once.",
                "Move it before the first of them, or make it a `run`.",
            )
        if (
            LAPTOP_VERBS.get(step.verb, [()])[0][:1] == ("run",)
            and "run" not in step.arguments
            and not (queued and queued[0] < index)
        ):
            raise step.item.error(
                f"`{step.item.name}` has no earlier step to look at.", "Name a run: run: last"
            )
        if (name := step.options.get("name")) and name in names:
            raise step.item.error(f"Two steps are named {name!r}.", "Rename one.")
        names.add(name)


def parse(data: bytes, path: str, overrides: Mapping[str, str]) -> Plan:
    root = document.parse(data, path, "the playbook")
    if root.is_list:
        root = root.child(
            yaml.MappingNode("", [(yaml.ScalarNode(_TEXT, "steps"), root.node)], root.node.start_mark),
            root.name,
        )
    for key, value in overrides.items():
        _override(root, key, value)
    fields = root.fields(_TOP_KEYS)
    variables = _Variables(fields["vars"].texts() if "vars" in fields else {})
    fields = {key: item.child(variables.fill(item), key) for key, item in fields.items()}
    entries = fields["steps"].items() if "steps" in fields else []
    if not 0 < len(entries) <= MAX_STEPS:
        raise root.error(
            f"A playbook needs from 1 to {MAX_STEPS} `steps`.", "For example: steps: [{run: python train.py}]"
        )
    steps = [_step(entry) for entry in entries]
    _check_order(steps)
    name = re.sub(r"[^\w.-]+", "-", os.path.splitext(os.path.basename(path))[0])[:100] or "playbook"
    with options.at(fields.get("name", root)):
        name = run_options.name(fields["name"].word() if "name" in fields else name) or name
    return Plan(name, fields["target"].word() if "target" in fields else None, steps)
