"""Rewrites a playbook's document before it is read: `--set`, `vars`, and commands given as one line."""

from __future__ import annotations

import re
import shlex

import yaml

from orchestrator.config import document
from orchestrator.config.document import Item, canonical, likely
from orchestrator.protocol.batches import fill_in
from orchestrator.protocol.errors import UsageError

TOP_KEYS = ("name", "target", "vars", "steps")
_SHELL_WORDS = {"&&", "||", "|", ";", ">", ">>", "<", "2>&1", "&"}
# Where a command stands: beneath which key, and under which of its own. Elsewhere these are just names.
_COMMANDS = {
    ("steps", "run"),
    ("steps", "exec"),
    ("run", "command"),
    ("exec", "command"),
    ("sweep", "command"),
}
TEXT = "tag:yaml.org,2002:str"


class Variables:
    """Fills `{name}` from `vars` into values, after a command has been split into words."""

    def __init__(self, values: dict[str, str]) -> None:
        self.values = values
        self.used: set[str] = set()

    def _fill_text(self, text: str) -> str:
        self.used.update(re.findall(r"\{([^{}]{1,100})\}", text))
        return fill_in(text, self.values)

    def fill(self, item: Item, depth: int = 0) -> yaml.Node:
        node = item.node
        if depth > document.MAX_DEPTH:
            raise item.error("An alias refers to itself.")
        if isinstance(node, yaml.ScalarNode):
            return yaml.ScalarNode(node.tag, self._fill_text(node.value), node.start_mark, style=node.style)
        if isinstance(node, yaml.SequenceNode):
            children = [self.fill(child, depth + 1) for child in item.items()]
            return yaml.SequenceNode(node.tag, children, node.start_mark)
        if name := _bare_variable(node):
            return yaml.ScalarNode(TEXT, self._fill_text(f"{{{name}}}"), node.start_mark, style='"')
        pairs = []
        for key, value in node.value:
            child = item.child(value, item.name if key.value == "<<" else str(key.value))
            if (canonical(item.name), canonical(str(key.value))) in _COMMANDS:
                child = _split(child)
            pairs.append((key, self.fill(child, depth + 1)))
        return yaml.MappingNode(node.tag, pairs, node.start_mark)


def _bare_variable(node: yaml.Node) -> str | None:
    """The name in an unquoted `{name}`, which YAML takes for a mapping with an empty value."""
    if isinstance(node, yaml.MappingNode) and node.flow_style and len(node.value) == 1:
        ((key, value),) = node.value
        if value.value == "" and not value.style:
            return str(key.value)
    return None


def _split(item: Item) -> Item:
    """A command given as one line becomes its words, as a shell would part them."""
    if item.is_list or item.is_mapping or item.is_null:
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
    nodes = [yaml.ScalarNode(TEXT, word, item.node.start_mark, style='"') for word in words]
    return item.child(yaml.SequenceNode("", nodes, item.node.start_mark), item.name)


def _put(item: Item, path: list[str], value: yaml.Node) -> None:
    """Sets a key beneath a mapping, making the mappings on the way."""
    if not item.is_mapping:
        raise UsageError(f"--set cannot put `{path[0]}` into `{item.name}`, which is not a mapping.")
    earlier = next(
        (node for key, node in item.node.value if canonical(str(key.value)) == canonical(path[0])), None
    )
    if path[1:]:
        inner = earlier or yaml.MappingNode("", [])
        if isinstance(inner, yaml.MappingNode):
            inner = yaml.MappingNode("", list(inner.value))  # a copy, since an alias may share it
        _put(item.child(inner, path[0]), path[1:], value)
        value = inner
    kept = [pair for pair in item.node.value if canonical(str(pair[0].value)) != canonical(path[0])]
    item.node.value = [*kept, (yaml.ScalarNode(TEXT, path[0]), value)]


def override(root: Item, key: str, text: str) -> None:
    """`--set` names a variable, a top-level key, or STEP.key, where STEP is a step's name or number."""
    fields = root.fields(TOP_KEYS)
    variables = list(fields["vars"].entries()) if "vars" in fields else []
    value: yaml.Node = yaml.ScalarNode(TEXT, text, style='"')
    if key in variables or key in ("target", "name"):
        _put(root, ["vars", key] if key in variables else [key], value)
        return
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
    _put(steps[step], rest.split(".", 2 if rest.startswith("train.") else 1), value)
