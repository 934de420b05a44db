"""A source file that is parsed one function at a time: whole, a large one takes a second and 100 MB."""

from __future__ import annotations

import ast
import bisect
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple, Union

from orchestrator.agent.container.sources.literals import STRING_OR_COMMENT
from orchestrator.agent.container.sources.source_text import read_source, shown

Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
SCOPES = (*FUNCTIONS, ast.ClassDef)
MAX_QUOTED_LINES = 40

DEFINITION = re.compile(rb"[ \t]*(class|def|async def) +(\w+)")
BODY_INDENT = re.compile(rb":[ \t]*(?:#.*)?\n(?:[ \t]*(?:#.*)?\n)*([ \t]+)")
NEW_STATEMENT = rb"(?![\s#)\]}]|(?:else|elif|except|finally)\b)"


class Span(NamedTuple):
    """The bytes of a statement at the top of the module or of a class there, or of a class's header."""

    start: int
    end: int
    classes: tuple[str, ...]
    # "def", "class", or "" for any other statement.
    kind: str


class Block:
    """The syntax tree of an outermost function, or of a statement outside any."""

    def __init__(self, file: SourceFile, statement: ast.stmt, classes: tuple[str, ...]) -> None:
        self.file = file
        self.statement = statement
        self.classes = classes

    @functools.cached_property
    def _parents(self) -> dict[ast.AST, ast.AST]:
        parents: dict[ast.AST, ast.AST] = {}
        nodes: list[ast.AST] = [self.statement]
        for node in nodes:
            for child in ast.iter_child_nodes(node):
                if child._fields or isinstance(child, ast.stmt):
                    parents[child] = node
                    nodes.append(child)
        return parents

    @functools.cached_property
    def nodes(self) -> list[ast.AST]:
        """Parents before their children."""
        return [self.statement, *self._parents]

    def ancestry(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Pairs of parent and child, from `node` outwards."""
        while parent := self._parents.get(node):
            yield parent, node
            node = parent

    def statement_of(self, node: ast.AST) -> ast.stmt:
        while not isinstance(node, ast.stmt):
            node = self._parents[node]
        return node

    def functions_around(self, node: ast.AST) -> list[Function]:
        """Innermost first."""
        return [parent for parent, _ in self.ancestry(node) if isinstance(parent, FUNCTIONS)]

    def function_name(self, node: ast.AST) -> str:
        """As a traceback prints it."""
        scopes = [parent.name for parent, _ in self.ancestry(node) if isinstance(parent, SCOPES)]
        return (*scopes, *reversed(self.classes), "<module>")[0]

    def local_bindings(self, name: str, use: ast.AST) -> list[ast.AST]:
        """What binds the name in the nearest function around `use` that does, in source order."""
        for function in self.functions_around(use):
            found = self.bindings.get((function, name), [])
            if found:
                return [] if any(isinstance(node, ast.Global) for node in found) else found
        return []

    @functools.cached_property
    def bindings(self) -> dict[tuple[Function | None, str], list[ast.AST]]:
        """By function (None outside any) and name: targets, parameters, definitions, imports, `global`."""
        bindings: dict[tuple[Function | None, str], list[ast.AST]] = {}
        for node in self.nodes:
            for name in _names_bound_by(node):
                function = next(iter(self.functions_around(node)), None)
                bindings.setdefault((function, name), []).append(node)
        for nodes in bindings.values():
            nodes.sort(key=lambda node: getattr(node, "lineno", 0))
        return bindings


def _names_bound_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [node.id] if isinstance(node.ctx, ast.Store) else []
    if isinstance(node, ast.arg):
        return [node.arg]
    if isinstance(node, (*SCOPES, ast.ExceptHandler)):
        return [node.name] if node.name else []
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    return node.names if isinstance(node, ast.Global) else []


class SourceFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.source = read_source(path)
        self._starts: dict[tuple[int, bytes], list[int]] = {}
        self._blocks: dict[Span, list[Block]] = {}

    @functools.cached_property
    def lines(self) -> list[bytes]:
        return self.source.split(b"\n")

    def line_at(self, offset: int) -> int:
        return self.source.count(b"\n", 0, offset) + 1

    def offset_of(self, line: int) -> int:
        return sum(map(len, self.lines[: line - 1])) + line - 1

    def quote(self, node: ast.stmt) -> str:
        """A statement's lines, less the indentation of the first."""
        lines = self.lines[node.lineno - 1 : node.end_lineno][:MAX_QUOTED_LINES]
        indent = lines[0][: len(lines[0]) - len(lines[0].lstrip())]
        return "\n".join(shown(line.removeprefix(indent)) for line in lines)

    def one_line(self, node: ast.expr) -> str:
        if node.lineno == node.end_lineno:
            return shown(self.lines[node.lineno - 1][node.col_offset : node.end_col_offset])
        return shown(ast.unparse(node).encode(errors="replace"))

    def block_at(self, offset: int) -> Block | None:
        """None in a comment between statements, or where this Python cannot parse the file."""
        span = self.span_at(offset)
        if span not in self._blocks:
            self._blocks[span] = self._parse(span)
        line = self.line_at(offset)
        return next((block for block in self._blocks[span] if spans_line(block.statement, line)), None)

    def blocks_matching(self, pattern: str, classes: tuple[str, ...] | None = None) -> Iterator[Block]:
        """In the whole file, or only the members of one class."""
        seen = set()
        for match in re.finditer(pattern.encode(), self.source):
            if classes and self.span_at(match.start()).classes not in (classes, ()):
                continue
            block = self.block_at(match.start())
            if block and block not in seen and classes in (None, block.classes):
                seen.add(block)
                yield block

    def span_at(self, offset: int) -> Span:
        start, end, indent = 0, len(self.source), b""
        classes: tuple[str, ...] = ()
        while True:
            starts = self._statement_starts(start, end, indent)
            position = max(bisect.bisect_right(starts, offset, hi=len(starts) - 1) - 1, 0)
            # Decorators belong to the definition that follows them.
            while position < len(starts) - 2 and self.source.startswith(b"@", starts[position] + len(indent)):
                position += 1
            start, end = starts[position], starts[position + 1]
            definition = DEFINITION.match(self.source, start)
            if definition is None or definition[1] != b"class":
                return Span(start, end, classes, "def" if definition else "")
            body = BODY_INDENT.search(self.source, start, end)
            if body is None or offset < body.start(1):
                return Span(start, body.end() if body else end, classes, "class")
            start, indent, classes = body.start(1), body[1], (*classes, definition[2].decode())

    def _statement_starts(self, start: int, end: int, indent: bytes) -> list[int]:
        """Judged by indentation, and closed by `end`. `_parse` catches the rare wrong guess."""
        if (start, indent) not in self._starts:
            line_starts = re.compile(rb"\n" + indent + NEW_STATEMENT).finditer(self.source, start, end - 1)
            inside_string = self._multiline_string_edges
            found = [m.start() + 1 for m in line_starts if bisect.bisect(inside_string, m.start()) % 2 == 0]
            self._starts[start, indent] = [start, *found, end]
        return self._starts[start, indent]

    @functools.cached_property
    def _multiline_string_edges(self) -> list[int]:
        tokens = STRING_OR_COMMENT.finditer(self.source)
        return [edge for token in tokens if b"\n" in token[0] for edge in token.span()]

    def _parse(self, span: Span) -> list[Block]:
        # The padding keeps line numbers and columns true.
        lines_before = self.line_at(span.start) - 1
        padding = "\n" * (lines_before - 1) + "class _:\n" if span.classes else "\n" * lines_before
        text = self.source[span.start : span.end].decode(errors="replace")
        is_header = span.kind == "class" and text.endswith((" ", "\t"))
        tree = _parse(padding + text + "pass" * is_header)
        if tree is None:
            return self._whole_file
        return list(self._split(tree.body[0] if span.classes else tree, span.classes))

    @functools.cached_property
    def _whole_file(self) -> list[Block]:
        tree = _parse(self.source.decode(errors="replace"))
        return list(self._split(tree, ())) if tree else []

    def _split(self, parent: ast.AST, classes: tuple[str, ...]) -> Iterator[Block]:
        """Inner blocks first. What is defined under an `if` or a `try` is a block too."""
        for child in ast.iter_child_nodes(parent):
            if isinstance(child, ast.ClassDef):
                yield from self._split(child, (*classes, child.name))
            elif isinstance(child, (ast.If, ast.Try, ast.ExceptHandler, ast.With)):
                yield from self._split(child, classes)
            if isinstance(child, SCOPES) or (
                isinstance(child, ast.stmt) and isinstance(parent, (ast.Module, ast.ClassDef))
            ):
                yield Block(self, child, classes)


def spans_line(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or 0)


def _parse(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


class SourceFiles(dict[str, SourceFile]):
    """The files that one query has read."""

    def __missing__(self, path: str) -> SourceFile:
        return self.setdefault(path, SourceFile(path))
