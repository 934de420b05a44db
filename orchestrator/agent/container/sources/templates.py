"""What an expression can print, as text with holes for the values that only the running program knew."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping

from orchestrator.agent.container.sources.source_file import FUNCTIONS, Block, Function

HOLE = "\0"
MAX_ALTERNATIVES = 48
MAX_NAMES_FOLLOWED = 4
PERCENT_FIELD = re.compile(r"%%|%(?:\([^)]*\))?[-#0 +]*[\d*]*(?:\.[\d*]+)?[a-zA-Z]")
FORMAT_FIELD = re.compile(r"\{\{|\}\}|\{(?:[^{}]|\{[^{}]*\})*\}")
KEEPS_ITS_TEXT = {"strip", "lstrip", "rstrip", "with_traceback"}
PASSES_ITS_TEXT = {"str", "dedent", "cleandoc", "fill", "indent"}


def last_name(node: ast.AST) -> str:
    """`c` for both `c` and `a.b.c`."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


class Templates:
    """`known` gives the templates of constants, functions and classes that are defined outside the block."""

    def __init__(self, block: Block, known: Mapping[str, list[str]]) -> None:
        self._block = block
        self._known = known
        self._following: list[ast.AST] = []
        self._of_binding: dict[ast.AST, list[str]] = {}

    def of(self, node: ast.AST | None) -> list[str]:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return [node.value]
        if isinstance(node, ast.JoinedStr):
            return _joined(self.of(part) for part in node.values)
        if isinstance(node, ast.FormattedValue) and isinstance(node.value, ast.Tuple):
            return [f"({', '.join(HOLE * len(node.value.elts))})", HOLE]
        if isinstance(node, ast.FormattedValue):
            return _distinct([HOLE, *self.of(node.value)]) if node.conversion != ord("r") else [HOLE]
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return _joined([self.of(node.left), self.of(node.right)])
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
            return _with_fields(PERCENT_FIELD, self.of(node.left))
        if isinstance(node, ast.IfExp):
            return self.of_any([node.body, node.orelse])
        if isinstance(node, ast.BoolOp):
            return self.of_any(node.values)
        if isinstance(node, ast.Lambda):
            return self.of(node.body)
        if isinstance(node, (ast.Tuple, ast.List)):
            return self.of_any(node.elts) or [HOLE]
        if isinstance(node, ast.Call):
            return self._of_call(node)
        if isinstance(node, ast.Name) and (bindings := self._block.local_bindings(node.id, node)):
            is_imported = isinstance(bindings[0], ast.ImportFrom)
            return self._known.get(node.id, [HOLE]) if is_imported else self._of_local(node, bindings)
        return self._known.get(last_name(node), [HOLE]) if node else [HOLE]

    def of_any(self, nodes: Iterable[ast.AST | None]) -> list[str]:
        return _distinct(template for node in nodes for template in self.of(node))

    def of_arguments(self, call: ast.Call, skip: int = 0) -> list[list[str]]:
        return [self.of(node) for node in (*call.args[skip:], *(keyword.value for keyword in call.keywords))]

    def of_result(self, function: Function) -> list[str]:
        returns = (node.value for node in ast.walk(function) if isinstance(node, ast.Return))
        return self.of_any(returns)

    def _of_call(self, call: ast.Call) -> list[str]:
        name = last_name(call.func)
        if isinstance(call.func, ast.Attribute):
            if name in ("format", "format_map"):
                return _with_fields(FORMAT_FIELD, self.of(call.func.value))
            if name in KEEPS_ITS_TEXT:
                return self.of(call.func.value)
            if name == "join" and call.args and isinstance(call.args[0], (ast.List, ast.Tuple)):
                separator = self.of(call.func.value)
                parts = [part for item in call.args[0].elts for part in (separator, self.of(item))]
                return _joined(parts[1:])
        if name in PASSES_ITS_TEXT and call.args:
            return self.of(call.args[0])
        of_callee = [template for template in self.of(call.func) if template != HOLE]
        given = [text for templates in self.of_arguments(call) for text in templates]
        if name.endswith(("Error", "Exception")):
            return _distinct([*of_callee, *given]) or [HOLE]
        # Any other function may wrap the sentences that it is given.
        sentences = [text for text in given if " " in text]
        return _distinct([HOLE, *of_callee, *(HOLE + text + HOLE for text in sentences)])

    def _of_local(self, use: ast.Name, bindings: list[ast.AST]) -> list[str]:
        values: list[str] = []
        for binding in bindings:
            statement = self._block.statement_of(binding)
            if statement.lineno > use.lineno or statement is self._block.statement_of(use):
                continue
            added = self._of_statement(binding, statement)
            if isinstance(statement, ast.AugAssign):
                # It may have been in a branch not taken, or in a loop.
                values = _distinct([*_joined([values or [HOLE], added]), *values, *_joined([[HOLE], added])])
            elif self._always_runs_before(statement, use):
                values = added
            else:
                values = _distinct([*added, *values])
        return values or [HOLE]

    def _always_runs_before(self, statement: ast.stmt, use: ast.AST) -> bool:
        for parent, child in self._block.ancestry(use):
            for _, siblings in ast.iter_fields(parent):
                if isinstance(siblings, list) and child in siblings and statement in siblings:
                    return True
        return False

    def _of_statement(self, binding: ast.AST, statement: ast.stmt) -> list[str]:
        if binding not in self._of_binding:
            if binding in self._following or len(self._following) == MAX_NAMES_FOLLOWED:
                return [HOLE]
            self._following.append(binding)
            if isinstance(binding, FUNCTIONS):
                self._of_binding[binding] = self.of_result(binding)
            else:
                self._of_binding[binding] = self.of(assigned_value(statement, binding))
            self._following.pop()
        return self._of_binding[binding]


def assigned_value(statement: ast.stmt, target: ast.AST) -> ast.expr | None:
    """None unless the statement gives its whole value to that target."""
    if isinstance(statement, ast.Assign) and target in statement.targets:
        return statement.value
    if isinstance(statement, (ast.AnnAssign, ast.AugAssign)) and target is statement.target:
        return statement.value
    return None


def once_formatted(templates: list[str]) -> list[str]:
    """The same texts as `%` or `format` would leave them."""
    return [*_with_fields(PERCENT_FIELD, templates), *_with_fields(FORMAT_FIELD, templates)]


def _with_fields(field: re.Pattern[str], templates: list[str]) -> list[str]:
    return [field.sub(lambda m: m[0][0] if m[0] in ("%%", "{{", "}}") else HOLE, text) for text in templates]


def _joined(parts: Iterable[list[str]]) -> list[str]:
    results = [""]
    for alternatives in parts:
        results = _distinct(before + after for after in alternatives for before in results)
    return results


def _distinct(templates: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(templates))[:MAX_ALTERNATIVES]
