"""The conditions under which a statement raises."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from orchestrator.agent.container.sources.sites import Site
from orchestrator.agent.container.sources.source_file import FUNCTIONS, SourceFile


class Guard(NamedTuple):
    text: str
    line: int
    # The expression whose value decides; an `except` clause has none.
    condition: ast.expr | None


def guards_of(site: Site) -> list[Guard]:
    """Outermost first, each worded so that it is true when the error is raised."""
    return list(_innermost_first(site))[::-1]


def _innermost_first(site: Site) -> Iterator[Guard]:
    file = site.block.file
    if site.requirement:
        yield _guard(file, site.requirement, holds=False)
    for parent, child in site.block.ancestry(site.statement):
        if child is site.statement and not site.requirement:
            yield from _escape_just_before(file, parent, site.statement)
        if isinstance(parent, FUNCTIONS):
            return
        if isinstance(parent, (ast.If, ast.While)) and not isinstance(parent.test, ast.Constant):
            yield _guard(file, parent.test, holds=child in parent.body)
        elif isinstance(parent, ast.ExceptHandler):
            yield Guard(
                f"except {file.one_line(parent.type)}" if parent.type else "except", parent.lineno, None
            )
        elif type(parent).__name__ == "Match":
            yield _case_guard(file, parent, child)


def _escape_just_before(file: SourceFile, parent: ast.AST, statement: ast.stmt) -> Iterator[Guard]:
    """In `if fine: return` followed by `raise`, the `if` is the guard."""
    body = getattr(parent, "body", [])
    before = body[body.index(statement) - 1] if statement in body[1:] else None
    if (
        isinstance(before, ast.If)
        and not before.orelse
        and isinstance(before.body[-1], (ast.Return, ast.Continue))
    ):
        yield _guard(file, before.test, holds=False)


def _case_guard(file: SourceFile, match: Any, case: Any) -> Guard:
    text = f"match {file.one_line(match.subject)}: case {file.one_line(case.pattern)}"
    return Guard(
        f"{text} if {file.one_line(case.guard)}" if case.guard else text, case.pattern.lineno, match.subject
    )


def _guard(file: SourceFile, condition: ast.expr, *, holds: bool) -> Guard:
    if holds:
        text = file.one_line(condition)
    elif isinstance(condition, ast.UnaryOp) and isinstance(condition.op, ast.Not):
        text = file.one_line(condition.operand)
    else:
        text = f"not ({file.one_line(condition)})"
    return Guard(text, condition.lineno, condition)
