"""The statements of a block that raise an error: `raise`, `assert`, and calls such as `torch._check`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from orchestrator.agent.container.sources.source_file import FUNCTIONS, Block
from orchestrator.agent.container.sources.templates import Templates, assigned_value, last_name

# Calls that raise unless a condition holds: the condition's position, and the exception.
CHECKS = {
    "_check": (0, "RuntimeError"),
    "_check_index": (0, "IndexError"),
    "_check_value": (0, "ValueError"),
    "_check_type": (0, "TypeError"),
    "_check_not_implemented": (0, "NotImplementedError"),
    "_check_tensor_all": (0, "RuntimeError"),
    "_check_with": (1, None),
    "_check_tensor_all_with": (1, None),
    "_assert": (0, "AssertionError"),
    "check": (0, None),
}
RAISING_HELPER = re.compile(r"(?:^|_)(?:raise|throw|unimplemented|fail|abort|check|assert)(?:_|$)|.+_error$")


class Site(NamedTuple):
    block: Block
    statement: ast.stmt
    exception: str | None
    # The templates of each argument, and of what the exception or helper adds by itself.
    parts: list[list[str]]
    # What must hold for the statement not to raise, if it is an assertion of some kind.
    requirement: ast.expr | None = None
    # Only its name suggests that the called function raises.
    is_helper_call: bool = False

    @property
    def path(self) -> str:
        return self.block.file.path


def looks_like_a_class(name: str) -> bool:
    return name.lstrip("_")[:1].isupper()


def sites_in(block: Block, known: Mapping[str, list[str]]) -> Iterator[Site]:
    templates = Templates(block, known)
    for node in block.nodes:
        if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
            name = last_name(node.exc.func)
            is_class = looks_like_a_class(name)
            callee = templates.of(node.exc.func)
            if isinstance(node.exc.func, ast.Attribute) and name == "with_traceback":
                callee = templates.of(node.exc)
            yield Site(block, node, name if is_class else None, [*templates.of_arguments(node.exc), callee])
        elif isinstance(node, ast.Raise):
            yield Site(block, node, None, [templates.of(node.exc)])
        elif isinstance(node, ast.Assert):
            yield Site(block, node, "AssertionError", [templates.of(node.msg)], node.test)
        elif isinstance(node, (ast.Expr, ast.Return)) and isinstance(node.value, ast.Call):
            call, name = node.value, last_name(node.value.func)
            if name in CHECKS and len(call.args) > CHECKS[name][0]:
                position, exception = CHECKS[name]
                parts = templates.of_arguments(call, skip=position + 1)
                yield Site(block, node, exception, parts, call.args[position])
            elif RAISING_HELPER.search(name):
                yield Site(block, node, None, templates.of_arguments(call), is_helper_call=True)


def messages_defined_by(block: Block) -> dict[str, list[str]]:
    """Text that other code may raise, by the name it would use: a constant, a function, or an exception."""
    templates = Templates(block, {})
    statement = block.statement
    if not isinstance(statement, FUNCTIONS):
        return {
            name: templates.of_any(assigned_value(block.statement_of(node), node) for node in nodes)
            for (function, name), nodes in block.bindings.items()
            if function is None
        }
    if not block.classes or statement.name not in ("__init__", "__str__"):
        return {statement.name: templates.of_result(statement)}
    texts = templates.of_result(statement)
    for node in block.nodes:
        if isinstance(node, ast.Call) and last_name(node.func) == "__init__":
            texts += templates.of_any(node.args)
    return {block.classes[-1]: texts}
