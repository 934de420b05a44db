"""Lines of a package that match a regular expression."""

from __future__ import annotations

import contextlib
import re
import signal
from collections.abc import Iterable, Iterator
from typing import Any

from orchestrator.agent.container.sources.index import Indexes
from orchestrator.agent.container.sources.required_text import required_text
from orchestrator.agent.container.sources.source_text import read_source, require_between, shown
from orchestrator.protocol.errors import UsageError

CPU_SECONDS_PER_FILE = 2
MAX_RESULT_CHARACTERS = 2_000_000


def grep(
    indexes: Indexes, package: str, pattern: str, ignore_case: bool, context: int, limit: int
) -> dict[str, Any]:
    require_between("context", context, 0, 1000)
    require_between("limit", limit, 1, 1_000_000)
    try:
        regex = re.compile(pattern, re.IGNORECASE if ignore_case else 0)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(
            f"The pattern is not a valid regular expression: {error}.",
            "It is Python's syntax. Put a backslash before ( ) [ ] . * + ? to mean the character itself.",
        ) from None
    index = indexes.of(package)
    alternatives = required_text(pattern)
    candidates = {path for texts in alternatives for path in index.files_that_may_hold(*texts)}
    needles = [max(texts, key=len) for texts in alternatives] if all(alternatives) else None

    matches: list[dict[str, Any]] = []
    result = {"root": index.root, "matches": matches, "truncated": False}
    characters = 0
    for path in filter(candidates.__contains__, index.sources):
        source = read_source(path)
        with _patience(index.short_name(path)):
            found = [number for number, line in _lines_to_try(source, needles) if regex.search(line)]
        lines = source.splitlines() if found else []
        for number in found:
            if len(matches) == limit or characters > MAX_RESULT_CHARACTERS:
                return {**result, "truncated": True}
            match = {
                "file": index.short_name(path),
                "line": number + 1,
                "text": shown(lines[number]),
                "before": [shown(line) for line in lines[max(number - context, 0) : number]],
                "after": [shown(line) for line in lines[number + 1 : number + 1 + context]],
            }
            matches.append(match)
            characters += len(ascii(match))
    return result


def _lines_to_try(source: bytes, needles: list[bytes] | None) -> Iterable[tuple[int, str]]:
    """Lines that hold a needle, numbered from 0."""
    if needles is None:
        return enumerate(source.decode(errors="replace").removesuffix("\n").split("\n") if source else [])
    lowered = source.lower() + b"\n"
    spans = set()
    for needle in needles:
        end = -1
        while 0 <= (at := lowered.find(needle, end + 1)) < len(source):
            end = lowered.find(b"\n", at)
            spans.add((lowered.rfind(b"\n", 0, at) + 1, end))
    lines = []
    number = counted_to = 0
    for start, end in sorted(spans):
        number += source.count(b"\n", counted_to, start)
        counted_to = start
        lines.append((number, source[start:end].decode(errors="replace")))
    return lines


@contextlib.contextmanager
def _patience(file: str) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise UsageError(
            f"The pattern took more than {CPU_SECONDS_PER_FILE} s on {file} alone.",
            "Simplify it: a repeat inside a repeat, such as (\\w+\\s*)+, can take for ever.",
        )

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS_PER_FILE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
