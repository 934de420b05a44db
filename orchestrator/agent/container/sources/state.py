"""The variables that a guard reads, also through the functions that it calls, and the code that sets them."""

from __future__ import annotations

import ast
import collections
import re
from collections.abc import Iterator
from typing import Any

from orchestrator.agent.container.sources.environment import display_name
from orchestrator.agent.container.sources.index import PackageIndex
from orchestrator.agent.container.sources.names import Definition, Names, dotted, whole_word
from orchestrator.agent.container.sources.source_file import FUNCTIONS, Block, SourceFiles
from orchestrator.agent.container.sources.source_text import read_source
from orchestrator.agent.container.sources.templates import assigned_value, last_name

MAX_DEPTH = 4
MAX_NAMES_RESOLVED = 40
MAX_VARIABLES = 8
MAX_ASSIGNMENTS = 12
MAX_OTHER_FILES = 8
MUTATORS = (
    "append",
    "add",
    "update",
    "extend",
    "insert",
    "setdefault",
    "pop",
    "remove",
    "discard",
    "clear",
    "set",
)
ASSIGNED = r"\s*(?::[^=\n]+|[-+*/|&])?=(?!=)"
CHANGED = rf"(?:(?:\.\w+|\[.*\])*{ASSIGNED}|\.(?:{'|'.join(MUTATORS)})\()"
PER_THREAD = re.compile(r"(?i)local$|^ContextVar$|TLS")

Read = tuple[Block, ast.AST]


class StateFinder:
    def __init__(self, index: PackageIndex | None, files: SourceFiles) -> None:
        self._index = index
        self._files = files
        self._names = Names(files)
        self._described: dict[ast.AST, dict[str, Any]] = {}

    def behind(self, block: Block, conditions: list[ast.expr]) -> list[dict[str, Any]]:
        """Process-wide variables that some function changes come first: those are what threads race for."""
        found: dict[tuple[str, str], dict[str, Any]] = {}
        seen: set[ast.AST] = set()
        pending: collections.deque[tuple[Block, ast.AST, list[str]]] = collections.deque(
            (block, use, []) for condition in conditions for use in _names_read(condition)
        )
        for _ in range(MAX_NAMES_RESOLVED):
            if not pending or len(found) == MAX_VARIABLES:
                break
            owner, use, path = pending.popleft()
            definition = self._definition(owner, use)
            if definition is None or definition.node in seen:
                continue
            via = [*path, ".".join(dotted(use))]
            seen.add(definition.node)
            if (sources := _computed_from(definition)) is None:
                variable = {**self._describe(definition), "via": via}
                found.setdefault((variable["file"], variable["name"]), variable)
            elif len(via) < MAX_DEPTH:
                pending += [
                    (definition.block, read, via) for source in sources for read in _names_read(source)
                ]
        return sorted(
            found.values(), key=lambda variable: (not variable["process_wide"], not _changes(variable))
        )

    def _definition(self, block: Block, use: ast.AST) -> Definition | None:
        parts = dotted(use)
        if parts[0] in ("self", "cls") and len(parts) > 1 and block.classes:
            return next(_class_members(block, parts[1]), None)
        return self._names.resolve(block, use)

    def _describe(self, definition: Definition) -> dict[str, Any]:
        name, block, node = definition
        if node not in self._described:
            statement = block.statement_of(node)
            if block.classes:
                writes = [(member.block, member.node) for member in _class_members(block, name)]
                shared = any(dotted(target)[:-1] in (["cls"], [block.classes[-1]]) for _, target in writes)
            else:
                writes = [(block, node), *self._writes_to_global(definition)]
                shared = len(writes) > 1 or not name.isupper()
            self._described[node] = {
                "name": name,
                "file": display_name(block.file.path),
                "line": statement.lineno,
                "process_wide": shared and not self._is_per_thread(block, assigned_value(statement, node)),
                "assignments": [_assignment(*write) for write in writes[:MAX_ASSIGNMENTS]],
            }
        return self._described[node]

    def _is_per_thread(self, block: Block, value: ast.expr | None) -> bool:
        if not isinstance(value, ast.Call) or not dotted(value.func):
            return False
        if PER_THREAD.search(last_name(value.func)):
            return True
        kind = self._names.resolve(block, value.func)
        bases = kind.node.bases if kind and isinstance(kind.node, ast.ClassDef) else []
        return any(last_name(base) == "local" for base in bases)

    def _writes_to_global(self, definition: Definition) -> Iterator[Read]:
        name, home = definition.name, definition.block.file.path
        others = self._index.files_that_may_hold(name.encode()) if self._index else []
        from_outside = re.compile(
            rf"{whole_word(name)}(?:(?<=\.{name}){ASSIGNED}|(?=[.\[]){CHANGED})".encode()
        )
        # A very common name is in too many files to read them all for one query.
        others = [path for path in others[:200] if path != home and from_outside.search(read_source(path))]
        for path in [home, *others[:MAX_OTHER_FILES]]:
            pattern = rf"global .*\b{name}\b|" * (path == home) + whole_word(name) + CHANGED
            for block in self._files[path].blocks_matching(pattern):
                for use in _written_in(block, name):
                    target = self._names.resolve(block, use) if use is not definition.node else None
                    if target and target.node is definition.node:
                        yield block, use


def _computed_from(definition: Definition) -> list[ast.AST] | None:
    """The expressions to follow further, or None if this is a variable that outlives the call."""
    name, block, node = definition
    if isinstance(node, FUNCTIONS):
        parts = list(ast.walk(node))
        results = [part.value for part in parts if isinstance(part, ast.Return) and part.value]
        return [*results, *(part.test for part in parts if isinstance(part, ast.If))]
    if isinstance(node, ast.Attribute):
        return None
    if not isinstance(node, ast.Name):
        return []
    if block.functions_around(node):
        values = (assigned_value(block.statement_of(each), each) for each in block.local_bindings(name, node))
        return [value for value in values if value]
    value = assigned_value(block.statement_of(node), node)
    is_alias = value and dotted(value) and f"global {name}".encode() not in block.file.source
    return [value] if value and is_alias else None


def _class_members(block: Block, name: str) -> Iterator[Definition]:
    """The method of that name in the block's class, or the assignments to that attribute."""
    for member in block.file.blocks_matching(
        rf"{whole_word(name)}(?:{ASSIGNED}|(?<=def {name}))", block.classes
    ):
        for node in member.bindings.get((None, name), []):
            yield Definition(name, member, node)
        for node in member.nodes:
            is_stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if is_stored and dotted(node) in (["self", name], ["cls", name], [block.classes[-1], name]):
                yield Definition(name, member, node)


def _names_read(expression: ast.AST) -> Iterator[ast.AST]:
    if dotted(expression):
        yield expression
    else:
        for child in ast.iter_child_nodes(expression):
            yield from _names_read(child)


def _written_in(block: Block, name: str) -> list[ast.expr]:
    """The uses of `name` that are assigned to, or whose items or attributes are changed, in source order."""
    uses = []
    for node in block.nodes:
        if isinstance(node, (ast.Name, ast.Attribute)) and last_name(node) == name and dotted(node):
            outer: ast.AST = node
            is_called = False
            for parent, child in block.ancestry(node):
                if not (isinstance(parent, (ast.Attribute, ast.Subscript)) and parent.value is child):
                    is_called = isinstance(parent, ast.Call) and parent.func is child
                    break
                outer = parent
            is_stored = not isinstance(getattr(outer, "ctx", None), ast.Load)
            if is_stored or (is_called and outer is not node and last_name(outer) in MUTATORS):
                uses.append(node)
    return sorted(uses, key=lambda use: use.lineno)


def _assignment(block: Block, node: ast.AST) -> dict[str, Any]:
    statement = block.statement_of(node)
    return {
        "file": display_name(block.file.path),
        "line": statement.lineno,
        "function": block.function_name(statement),
        "text": block.file.quote(statement).partition("\n")[0],
    }


def _changes(variable: dict[str, Any]) -> bool:
    return any(assignment["function"] != "<module>" for assignment in variable["assignments"])
