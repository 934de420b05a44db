"""How well a template explains a message. White space is ignored, since terminals and loggers rewrap it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from orchestrator.agent.container.sources.templates import HOLE

MAX_MESSAGE_CHARACTERS = 4000
COLOUR = re.compile(r"\x1b\[[\d;]*m")
EXCEPTION_PREFIX = re.compile(
    r"(?:\[\w+\]: *)?(?:((?:\w+\.)+[A-Z]\w*|\w*(?:Error|Exception|Warning|Exit|Interrupt|Iteration))(?::\s*|$))"
)
# Three plain words in a row are seldom a value.
PROSE = re.compile(r"(?<!\S)(?:[A-Za-z][a-z]*[,.:]?\s+){2,}[a-z]+[,.:!]?(?!\S)")
# With this many characters of its own text in the message, a whole template is no coincidence.
TELLING_CHARACTERS = 28
MIN_PART_CHARACTERS = 10


def squeezed(text: str) -> str:
    return "".join(text.split())


class Message:
    def __init__(self, printed: str) -> None:
        self.printed = COLOUR.sub("", printed[:MAX_MESSAGE_CHARACTERS]).replace(HOLE, " ").strip()
        prefix = EXCEPTION_PREFIX.match(self.printed)
        self.exception = prefix[1].rpartition(".")[2] if prefix else None
        self.text = self.printed[prefix.end() :] if prefix else self.printed
        if self.exception == "KeyError" and self.text[:1] in ("'", '"'):
            # A KeyError prints its argument's repr.
            self.text = re.sub(
                r"\\(.)", lambda m: " " if m[1] in "nt" else m[1], self.text[1:].removesuffix(self.text[0])
            )
        self._readings = [_Reading(text) for text in {self.text, self.text.rstrip(".…")} if text]
        if self.exception:
            # What looks like the exception's name may be the message's first word.
            self._readings.append(_Reading(self.printed))

    def fit(self, templates: list[str]) -> float:
        """From 0, for no evidence, to 1, for a template that is the message."""
        return max((reading.fit(template) for reading in self._readings for template in templates), default=0)


class _Reading:
    def __init__(self, text: str) -> None:
        self._text = squeezed(text)
        self._is_prose = bytearray(len(self._text))
        for prose in PROSE.finditer(text):
            start, length = len(squeezed(text[: prose.start()])), len(squeezed(prose[0]))
            self._is_prose[start : start + length] = b"\1" * length

    def fit(self, template: str) -> float:
        text = self._text
        template = squeezed(template)
        pieces = [piece for piece in template.split(HOLE) if piece]
        total = sum(map(len, pieces))
        if not total:
            return 0
        if len(text) >= MIN_PART_CHARACTERS and text != template and any(text in piece for piece in pieces):
            return 0.8 + 0.1 * len(text) / total
        best = 0.0
        for spans in self._alignments(pieces, template):
            matched = sum(end - start for start, end in spans)
            stray_prose = self._is_prose.count(1) - sum(self._is_prose.count(1, *span) for span in spans)
            share = matched / len(text)
            if matched < total:
                longest = max(end - start for start, end in spans)
                if longest < MIN_PART_CHARACTERS + 2 or stray_prose > 0.15 * matched or share < 0.4:
                    continue
                best = max(best, _scaled(share) * (0.7 + 0.1 * matched / total))
                continue
            loose_ends = (spans[0][0] > 0 and template[0] != HOLE) + (
                spans[-1][1] < len(text) and template[-1] != HOLE
            )
            letters = sum(character.isalpha() for character in template)
            snug = not loose_ends and letters >= 3 and stray_prose <= 0.3 * matched and share >= 0.15
            if snug or letters >= TELLING_CHARACTERS or (share >= 0.7 and letters >= MIN_PART_CHARACTERS):
                best = max(best, _scaled(share) * 0.9**loose_ends * (0.999 ** template.count(HOLE)))
        return best

    def _alignments(self, pieces: list[str], template: str) -> Iterator[list[tuple[int, int]]]:
        """Where consecutive pieces lie in the text, which may begin and end in the middle of any."""
        text = self._text
        for first, piece in enumerate(pieces):
            at = text.find(piece)
            spans = [(at, at + len(piece))] if at >= 0 else [(0, _overlap(piece, text))]
            if spans == [(0, 0)]:
                # Only the last piece of a message that was cut short.
                if cut := _overlap(text, piece):
                    yield [(len(text) - cut, len(text))]
                continue
            for number, following in enumerate(pieces[first + 1 :], first + 2):
                position = spans[-1][1]
                closes_template = number == len(pieces) and template[-1] != HOLE and text.endswith(following)
                at = (text.rfind if closes_template else text.find)(following, position)
                if at < 0:
                    if cut := _overlap(text[position:], following):
                        spans.append((len(text) - cut, len(text)))
                    break
                spans.append((at, at + len(following)))
            yield spans


def _scaled(share: float) -> float:
    """Long values should not make a certain match look doubtful."""
    return float(share**0.5)


def _overlap(left: str, right: str) -> int:
    """The length of the longest end of `left` that `right` begins with, if that is at least 3."""
    at = left.find(right[:3], max(len(left) - len(right), 0))
    while at >= 0 and not right.startswith(left[at:]):
        at = left.find(right[:3], at + 1)
    return len(left) - at if at >= 0 else 0
