"""From a message as printed to the statements that raise it."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from orchestrator.agent.container.sources.environment import display_name
from orchestrator.agent.container.sources.guards import guards_of
from orchestrator.agent.container.sources.index import Indexes, PackageIndex
from orchestrator.agent.container.sources.libraries import interpreter_prose, libraries_holding
from orchestrator.agent.container.sources.matching import Message
from orchestrator.agent.container.sources.names import whole_word
from orchestrator.agent.container.sources.sites import Site, messages_defined_by, sites_in
from orchestrator.agent.container.sources.source_file import Block, SourceFiles
from orchestrator.agent.container.sources.source_text import require_between
from orchestrator.agent.container.sources.state import StateFinder
from orchestrator.agent.container.sources.templates import once_formatted
from orchestrator.protocol.errors import UsageError

# Literals are parsed, most alike first, down to this share of the likeness of one whose site fits perfectly.
LIKENESS_KEPT = 0.6
MAX_LITERALS_WITHOUT_A_SITE = 12
MAX_LITERALS = 60
SCORE_KEPT = 0.75
# A longer assignment is a table of data, and slow to parse.
TABLE = re.compile(rb"\w+(?::.+)? = ")
MAX_TABLE_BYTES = 50_000
MAX_USERS_OF_A_MESSAGE = 20
TEST_CODE = re.compile(r"(?:^|/)(?:tests?|testing)/")


class Candidate(NamedTuple):
    score: float
    site: Site


def locate(indexes: Indexes, package: str, printed: str, limit: int) -> dict[str, Any]:
    require_between("limit", limit, 1, MAX_LITERALS)
    message = Message(printed)
    if not message.text:
        raise UsageError(
            "There is no message to look for.", "Give the text that follows the exception's name."
        )
    index, files = indexes.of(package), SourceFiles()
    state = StateFinder(index, files)
    candidates = candidates_for(message, index, files)
    libraries = compiled_homes(message, index, next(iter(candidates), None))
    return {
        "sites": [describe(candidate, state) for candidate in candidates[:limit]],
        "truncated": len(candidates) > limit,
        "compiled": [] if candidates else libraries,
        # torch repeats many C++ messages in Python, for tracing; in eager mode it is the library that raises.
        "also_compiled": libraries if candidates else [],
    }


def candidates_for(message: Message, index: PackageIndex, files: SourceFiles) -> list[Candidate]:
    """Best first."""
    found: dict[object, Candidate] = {}
    visited: set[Block] = set()
    least_likeness = 0.0
    for tried, literal in enumerate(index.literals().resembling(message.text)[:MAX_LITERALS]):
        if literal.likeness < least_likeness or (not found and tried == MAX_LITERALS_WITHOUT_A_SITE):
            break
        file = files[literal.path]
        span = file.span_at(literal.offset)
        if span.end - span.start > MAX_TABLE_BYTES and TABLE.match(file.source, span.start):
            continue
        block = file.block_at(literal.offset)
        if block is None or block in visited:
            continue
        visited.add(block)
        for candidate in [
            *matching_sites(message, block, {}),
            *_raised_elsewhere(message, block, index, files),
        ]:
            known = found.get(candidate.site.statement, candidate)
            found[candidate.site.statement] = max(candidate, known, key=lambda each: each.score)
            trust = max(candidate.score, 0.5)
            least_likeness = max(least_likeness, LIKENESS_KEPT * literal.likeness * trust)
    if not found and message.nested:
        return candidates_for(message.nested, index, files)

    def rank(candidate: Candidate) -> tuple[float, bool, int, str, int]:
        """Among equals, a public module near the top of the package is the likeliest to have been called."""
        name = index.short_name(candidate.site.path)
        depth = name.count("/") + name.count("/_") - name.count("/__init__")
        return -candidate.score, bool(TEST_CODE.search(name)), depth, name, candidate.site.statement.lineno

    ranked = sorted(found.values(), key=rank)
    return [candidate for candidate in ranked if candidate.score >= SCORE_KEPT * ranked[0].score]


def matching_sites(message: Message, block: Block, known: Mapping[str, list[str]]) -> Iterator[Candidate]:
    for site in sites_in(block, known):
        if score := message.fit(site.parts, site.exception):
            yield Candidate(score * (0.98 if site.is_helper_call else 1), site)


def _raised_elsewhere(
    message: Message, block: Block, index: PackageIndex, files: SourceFiles
) -> Iterator[Candidate]:
    """Sites that take the message from a constant, function or exception class that the block defines."""
    for name, templates in messages_defined_by(block).items():
        if message.fit([[*templates, *once_formatted(templates)]]):
            paths = dict.fromkeys([block.file.path, *index.files_that_may_hold(name.encode())])
            users = (user for path in paths for user in files[path].blocks_matching(whole_word(name)))
            for user in itertools.islice(users, MAX_USERS_OF_A_MESSAGE):
                # Shared text that explains only a part of the message is boilerplate, and says less.
                for score, site in matching_sites(message, user, {name: templates}):
                    yield Candidate(score**1.25, site)


def compiled_homes(message: Message, index: PackageIndex, rival: Candidate | None) -> list[str]:
    """The libraries that hold about as much of the message as the rival site does, or more."""
    least_share = 0.7 * rival.score**2 if rival else 0
    libraries = libraries_holding(message.text, {**index.library_prose(), **interpreter_prose()}, least_share)
    # Libraries imitate Python's own messages, such as "object has no attribute".
    pythons = [path for path in libraries if path in interpreter_prose()]
    return pythons or [index.short_name(path) for path in libraries]


def describe(candidate: Candidate, state: StateFinder) -> dict[str, Any]:
    site = candidate.site
    guards = guards_of(site)
    return {
        **place_of(site.block, site.statement),
        "end_line": site.statement.end_lineno,
        "guard": guards[-1].text if guards else None,
        "guards": [{"text": guard.text, "line": guard.line} for guard in guards],
        "exception": site.exception,
        "score": round(candidate.score, 3),
        "state": state.behind(site.block, [guard.condition for guard in guards[::-1] if guard.condition]),
    }


def place_of(block: Block, statement: ast.stmt) -> dict[str, Any]:
    return {
        "file": display_name(block.file.path),
        "path": block.file.path,
        "line": statement.lineno,
        "function": block.function_name(statement),
        "source": block.file.quote(statement),
    }
