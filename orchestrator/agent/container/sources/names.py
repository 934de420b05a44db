"""From a name in the source to the statement that defines it, through imports and across modules."""

from __future__ import annotations

import ast
import re
from typing import NamedTuple

from orchestrator.agent.container.sources.environment import Module, find_module, module_name_of
from orchestrator.agent.container.sources.source_file import Block, SourceFile, SourceFiles

MAX_IMPORTS_FOLLOWED = 6


class Definition(NamedTuple):
    """`node` is a function, a class, or the target of an assignment."""

    name: str
    block: Block
    node: ast.AST


def dotted(node: ast.AST) -> list[str]:
    """`a.b.c` as a list; empty for any other expression."""
    if isinstance(node, ast.Attribute) and (owner := dotted(node.value)):
        return [*owner, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


class Names:
    def __init__(self, files: SourceFiles) -> None:
        self._files = files
        self._globals: dict[tuple[str, str], Definition | Module | None] = {}

    def resolve(self, block: Block, use: ast.AST) -> Definition | None:
        """What `a.b.c` names. For an attribute of anything but a module, that thing's definition."""
        first, *attributes = dotted(use)
        if local := block.local_bindings(first, use):
            found = self._through_import(Definition(first, block, local[0]), 0)
        else:
            found = self._global(block.file, first, 0)
        for attribute in attributes:
            if isinstance(found, Module):
                found = self._member(found, attribute, 0)
        return found if isinstance(found, Definition) else None

    def _member(self, module: Module, name: str, depth: int) -> Definition | Module | None:
        if submodule := module.submodule(name):
            return submodule
        if module.file and module.file.endswith(".py"):
            return self._global(self._files[module.file], name, depth)
        return None

    def _global(self, file: SourceFile, name: str, depth: int) -> Definition | Module | None:
        if (file.path, name) not in self._globals:
            definition = _module_level_binding(file, name)
            self._globals[file.path, name] = definition and self._through_import(definition, depth)
        return self._globals[file.path, name]

    def _through_import(self, definition: Definition, depth: int) -> Definition | Module | None:
        name, block, node = definition
        if not isinstance(node, (ast.Import, ast.ImportFrom)):
            return definition
        alias = next(alias for alias in node.names if (alias.asname or alias.name.partition(".")[0]) == name)
        if isinstance(node, ast.Import):
            return _outside_standard_library(alias.name if alias.asname else name)
        module = _outside_standard_library(_absolute_name(node, block.file.path))
        return (
            self._member(module, alias.name, depth + 1) if module and depth < MAX_IMPORTS_FOLLOWED else None
        )


def _module_level_binding(file: SourceFile, name: str) -> Definition | None:
    for match in re.finditer(whole_word(name).encode(), file.source):
        start = match.start()
        if file.source.endswith(b".", 0, start):
            continue
        span = file.span_at(start)
        is_own_header = file.source.endswith((b"def ", b"class "), span.start, start)
        if span.classes or (span.kind and not is_own_header):
            continue
        block = file.block_at(start)
        if block and not block.classes and (nodes := block.bindings.get((None, name))):
            return Definition(name, block, nodes[0])
    return None


def whole_word(name: str) -> str:
    """The name comes first, since `re` is ten times quicker with a plain prefix."""
    return rf"{name}\b(?<!\w{name})"


def _absolute_name(statement: ast.ImportFrom, path: str) -> str:
    if not statement.level:
        return statement.module or ""
    importer = (module_name_of(path) or "").split(".") + ["__init__"] * path.endswith("/__init__.py")
    return ".".join(filter(None, [*importer[: -statement.level], statement.module]))


def _outside_standard_library(name: str) -> Module | None:
    module = find_module(name)
    return None if module is None or module.is_standard_library else module
