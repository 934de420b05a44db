"""Reads a YAML file against what is expected of it, so that every complaint has a line and a likely fix.

Values are taken as they were typed. YAML's own guesses would turn `no` into False, `07:00` into 420,
`3.10` into 3.1, and leave `1e-4` a string.
"""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection, Iterator
from typing import TypeVar

import yaml

from orchestrator.protocol.errors import UsageError
from orchestrator.protocol.units import parse_duration

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
_MAX_VALUES = 500_000  # aliases can make a small file unfold without end
_NULL = "tag:yaml.org,2002:null"
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
Word = TypeVar("Word", bound=str)


def likely(word: str, choices: Collection[str]) -> str:
    if close := difflib.get_close_matches(word.lower(), choices, 1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "None is defined."


def canonical(key: str) -> str:
    return key.strip().lower().lstrip("-").replace("-", "_").replace(" ", "_")


class PlacedError(UsageError):
    """A complaint that already names its file and line."""


class Item:
    """One value of a document, with its place in it."""

    def __init__(self, node: yaml.Node, name: str, file: str, budget: Iterator[int]) -> None:
        self.node = node
        self.name = name
        self._file = file
        self._budget = budget
        if next(budget, None) is None:
            raise UsageError(f"{file} unfolds to over {_MAX_VALUES:,} values.", "Use fewer aliases.")

    def child(self, node: yaml.Node, name: str) -> Item:
        return Item(node, name, self._file, self._budget)

    def error(self, problem: str, hint: str = "") -> UsageError:
        mark = self.node.start_mark
        return PlacedError(f"{self._file}:{mark.line + 1}: {problem}" if mark else f"--set: {problem}", hint)

    @property
    def is_null(self) -> bool:
        return self.node.tag == _NULL

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def is_bare(self) -> bool:
        """One value, without quotes."""
        return isinstance(self.node, yaml.ScalarNode) and not self.node.style

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode):
            hint = 'Put quotes around a value that starts with a brace: "{name}".' if self.is_mapping else ""
            kind = "mapping" if self.is_mapping else "list"
            raise self.error(f"`{self.name}` takes one value, not a {kind}.", hint)
        value: str = self.node.value
        if self.is_bare and value.startswith(("\u201c", "\u2018")):
            raise self.error(
                f"`{self.name}` has curly quotes, which YAML takes for text.", "Use straight quotes."
            )
        if "\0" in value:
            raise self.error(f"`{self.name}` holds a NUL character.", "Remove it.")
        return value

    def word(self) -> str:
        """Text in which spaces at either end can only be a slip."""
        if not (value := self.text().strip()):
            raise self.error(f"`{self.name}` is empty.", "Give it a value, or remove it.")
        return value

    def number(self) -> float:
        try:
            if math.isfinite(value := float(self.text())):
                return value
        except ValueError:
            pass
        hint = "Write decimals with a point, and thousands without a comma." if "," in self.text() else ""
        raise self.error(f"`{self.name}` must be a number, not {self.text()!r}.", hint)

    def integer(self, low: int, high: int) -> int:
        value = self.number()
        if not (value.is_integer() and low <= value <= high):
            raise self.error(f"`{self.name}` must be a whole number from {low} to {high}, not {self.text()}.")
        return int(value)

    def duration(self) -> float:
        try:
            return parse_duration(self.text())
        except ValueError as error:
            raise self.error(f"`{self.name}`: {error}.") from None

    def flag(self) -> bool:
        return _TRUTHS[self.choice(list(_TRUTHS))]

    def choice(self, choices: Collection[Word]) -> Word:
        for choice in choices:
            if canonical(choice) == canonical(self.text()):
                return choice
        raise self.error(f"`{self.name}` cannot be {self.text()!r}.", likely(self.text(), choices))

    def items(self) -> list[Item]:
        """A list's items. A single value counts as a list of one."""
        if not self.is_list:
            return [] if self.is_null else [self]
        return [self.child(node, self.name) for node in self.node.value]

    def words(self) -> list[Item]:
        """As `items`, but `a, b` without brackets is a list too."""
        if self.is_list or self.is_null:
            return self.items()
        parts = [part.strip() for part in self.text().split(",")]
        return [
            self.child(yaml.ScalarNode("", part, self.node.start_mark), self.name) for part in parts if part
        ]

    def _pairs(self, depth: int = 0) -> Iterator[tuple[Item, Item, bool]]:
        """Each key and value, and whether it came through `<<`."""
        if self.is_null:
            return
        if not self.is_mapping or depth > MAX_DEPTH:
            raise self.error(
                f"`{self.name}` must hold `key: value` lines.",
                "Check the indentation, and the space after each colon.",
            )
        for key, value in self.node.value:
            label = self.child(key, "a key")
            if key.tag.endswith(":merge"):
                for merged in reversed(self.child(value, self.name).items()):
                    yield from ((k, v, True) for k, v, _ in merged._pairs(depth + 1))
            else:
                yield label, self.child(value, label.text().strip()), False

    def _collect(self, known: Collection[str] | None) -> dict[str, Item]:
        inherited: dict[str, Item] = {}
        own: dict[str, Item] = {}
        for key, value, merged in self._pairs():
            name = value.name if known is None else canonical(value.name)
            if known is not None and name not in known:
                if name.startswith("x_"):  # a place for anchors, as in Compose files
                    continue
                hint = "Put a space after the colon." if ":" in name else likely(name, known)
                raise key.error(f"Unknown key {value.name!r} in `{self.name}`.", hint)
            if name in own and not merged:
                raise key.error(f"`{value.name}` is given twice in `{self.name}`.", "Remove one of them.")
            (inherited if merged else own)[name] = value
        return inherited | own

    def entries(self) -> dict[str, Item]:
        """A mapping whose keys the user chooses."""
        return self._collect(None)

    def fields(self, known: Collection[str]) -> dict[str, Item]:
        """A mapping with these keys, in any letter case. One left empty counts as left out."""
        return {name: item for name, item in self._collect(known).items() if not item.is_null}

    def texts(self) -> dict[str, str]:
        return {name: item.text() for name, item in self.entries().items()}


def read_file(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES >> 20} MiB.", "Check that it is the right file.")
    return data


def _syntax_hint(error: yaml.MarkedYAMLError) -> str:
    text = (error.problem_mark and error.problem_mark.buffer) or ""
    if "\\t" in str(error.problem):
        return "Indent with spaces, not tabs."
    if "'`'" in str(error.problem):
        return "Remove the ``` lines of the page that it was copied from, or put quotes around the value."
    if found := re.search(r"(?m)(?:^ *-?|:)\xa0", text):
        line = text.count("\n", 0, found.start()) + 1
        return f"Line {line} has a no-break space, which YAML takes for text. Type a plain one."
    return "Check the indentation, and put quotes around values that hold `: `, `#`, braces or `*`."


def _check_depth(data: bytes, file: str) -> None:
    """Before composing, which recurses."""
    depth = 0
    for event in yaml.parse(data, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise UsageError(f"{file} nests more than {MAX_DEPTH} levels deep.", "Check its brackets.")


def parse(data: bytes, file: str, name: str) -> Item:
    try:
        _check_depth(data, file)
        documents = [node for node in yaml.compose_all(data, yaml.SafeLoader) if node.tag != _NULL]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f"{file}:{mark.line + 1 if mark else 1}"
        raise UsageError(f"{place}: This is not valid YAML: {error.problem}.", _syntax_hint(error)) from None
    except yaml.YAMLError:
        raise UsageError(
            f"{file} is not UTF-8 text, or holds a control character.", "Save it as UTF-8."
        ) from None
    if len(documents) > 1:
        raise UsageError(
            f"{file}:{documents[1].start_mark.line + 1}: A second document begins.", "Remove the `---`."
        )
    root = documents[0] if documents else yaml.ScalarNode(_NULL, "", yaml.Mark(file, 0, 0, 0, None, 0))
    return Item(root, name, file, iter(range(_MAX_VALUES)))
