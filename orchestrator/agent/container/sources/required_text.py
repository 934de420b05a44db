"""The plain text that a regular expression cannot match without, which narrows the files and lines to try."""

from __future__ import annotations

import importlib
import sys
from typing import Any

MAX_ALTERNATIVES = 16
# The parser behind `re` has no public name.
PARSER = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")


def required_text(pattern: str) -> list[list[bytes]]:
    """Alternatives, in lower case: a matching line holds every text of at least one of them."""
    return _of_sequence(PARSER.parse(pattern))


def _of_sequence(items: Any) -> list[list[bytes]]:
    alternatives: list[list[bytes]] = [[]]
    runs = [b""]
    for operation, argument in items:
        if operation.name == "LITERAL" and argument < 128:
            runs[-1] += bytes([argument]).lower()
            continue
        runs.append(b"")
        inner = _of_item(operation.name, argument)
        if len(alternatives) * len(inner) <= MAX_ALTERNATIVES:
            alternatives = [before + after for before in alternatives for after in inner]
    return [[*texts, *filter(None, runs)] for texts in alternatives]


def _of_item(operation: str, argument: Any) -> list[list[bytes]]:
    if operation == "SUBPATTERN":
        return _of_sequence(argument[3])
    if operation == "BRANCH":
        return [texts for branch in argument[1] for texts in _of_sequence(branch)]
    if operation.endswith("_REPEAT") and argument[0] > 0:
        return _of_sequence(argument[2])
    return [[]]
