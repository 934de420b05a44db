"""The string literals of a package, by their words: the first, rough step from a message to its line."""

from __future__ import annotations

import array
import bisect
import collections
import functools
import heapq
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.agent.container.sources.source_text import read_source

_LONG = rb'"""[^"\\]*(?:(?:\\[\s\S]|"(?!""))[^"\\]*)*"""'
_SHORT = rb'"[^"\\\n]*(?:\\[\s\S][^"\\\n]*)*"'
_STRINGS = (_LONG, _SHORT, _LONG.replace(b'"', b"'"), _SHORT.replace(b'"', b"'"))
_JOINED = rb"(?:[\s+\\]*[rfRF]{0,2}(?:" + b"|".join(_STRINGS) + rb"))*"
# Each alternative opens with a plain character, which lets `re` skip ahead to the next one.
STRING_OR_COMMENT = re.compile(b"|".join((*_STRINGS, rb"#.*")))
JOINED_STRINGS_OR_COMMENT = re.compile(b"|".join((*(string + _JOINED for string in _STRINGS), rb"#.*")))

NOT_PRINTED = re.compile(rb"""\{[^{}]*(?<!=)\}|\\[nt]|%[-.\d]*[sdrf]|["'][\s+\\]*[rfRF]{1,2}["']""")
ONLY_LETTERS = bytes(
    byte if bytes([byte]).isalpha() or byte > 127 else ord(" ") for byte in range(256)
).lower()
OPENS_A_MESSAGE = re.compile(
    rb"(?:(?:Error|Exception|raise [\w.]+)\(\s*|assert .*, |(?:msg|message|lambda)\W+)f?$"
)
MAX_LITERAL_BYTES = 4000
ROUGH_CANDIDATES = 400


class Literal(NamedTuple):
    likeness: float
    path: str
    offset: int


def words_of(text: bytes) -> list[bytes]:
    return text.translate(ONLY_LETTERS).split()


def literals_in_file(path: str) -> bytes:
    """A line for each run of joined literals that could be a message: its offset, then its words."""
    source = b"" if path.endswith(".pyi") else read_source(path)
    lines = []
    for token in JOINED_STRINGS_OR_COMMENT.finditer(source):
        text = token[0]
        if text[0] == ord("#") or len(text) < 5:
            continue
        start = token.start()
        if b" " in text:
            if text[1] == text[2] == text[0] and _is_docstring(source, start):
                continue
        elif not _opens_a_message(source[max(start - 80, 0) : start]):
            continue
        if words := words_of(NOT_PRINTED.sub(b" ", text[:MAX_LITERAL_BYTES])):
            lines.append(b"%d %s\n" % (start, b" ".join(words)))
    return b"".join(lines)


def _is_docstring(source: bytes, start: int) -> bool:
    before = source[max(start - 80, 0) : start].rstrip(b"r").rstrip(b" \t")
    return not before or before.endswith(b":\n")


def _opens_a_message(before: bytes) -> bool:
    return (b"raise" in before or b"ss" in before or b"msg" in before) and bool(
        OPENS_A_MESSAGE.search(before)
    )


class LiteralIndex:
    def __init__(self, literals_by_file: dict[str, bytes]) -> None:
        self._files = list(literals_by_file.items())
        self._first_of_file: list[int] = []
        self._line_starts = array.array("I")
        self._sizes = array.array("I")
        postings: dict[bytes, array.array[int]] = collections.defaultdict(functools.partial(array.array, "I"))
        for _, lines in self._files:
            self._first_of_file.append(len(self._sizes))
            line_start = 0
            for number, line in enumerate(lines.splitlines(keepends=True), len(self._sizes)):
                words = set(line.split()[1:])
                for word in words:
                    postings[word].append(number)
                self._sizes.append(len(words))
                self._line_starts.append(line_start)
                line_start += len(line)
        self._postings = dict(postings)

    def resembling(self, message: str) -> list[Literal]:
        """Most alike first. A literal may be a part of the message, or the message a part of it."""
        words = words_of(message.encode(errors="replace"))
        weights = {
            word: math.log(2 + len(self._sizes) / len(self._postings[word]))
            for word in set(words) & self._postings.keys()
        }
        shared: dict[int, float] = {}
        for word, weight in weights.items():
            for number in self._postings[word]:
                shared[number] = shared.get(number, 0) + weight
        sizes = self._sizes
        rough = heapq.nlargest(
            ROUGH_CANDIDATES, shared, key=lambda number: shared[number] ** 2 / (sizes[number] + 3)
        )
        pairs = set(zip(words, words[1:]))
        return sorted(
            self._weigh(rough, weights, pairs), key=lambda literal: (-literal.likeness, literal[1:])
        )

    def _weigh(
        self, numbers: list[int], weights: dict[bytes, float], pairs: set[tuple[bytes, bytes]]
    ) -> Iterator[Literal]:
        for number in numbers:
            path, lines = self._files[bisect.bisect_right(self._first_of_file, number) - 1]
            start = self._line_starts[number]
            offset, *words = lines[start : lines.index(b"\n", start)].split()
            found = [weights[word] for word in words if word in weights]
            in_order = pairs.intersection(zip(words, words[1:]))
            evidence = sum(weights[word] for word in set(words) & weights.keys()) + 4 * len(in_order)
            # Either may lack words of the other. When both do, the literal is some other message.
            containment = max(len(found) / len(words), len(in_order) / max(len(pairs), 1))
            yield Literal(evidence * containment**3 + len(found) / len(words), path, int(offset))
