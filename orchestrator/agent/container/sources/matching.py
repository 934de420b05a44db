"""How well a template explains a message. White space is ignored, since terminals and loggers rewrap it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from orchestrator.agent.container.sources.templates import HOLE

MAX_MESSAGE_CHARACTERS = 4000
COLOUR = re.compile(r"\x1b\[[\d;]*m")
EXCEPTION_NAME = r"(?:\w+\.)+[A-Z]\w*|\w*(?:Error|Exception|Warning|Exit|Interrupt|Iteration)"
EXCEPTION_PREFIX = re.compile(rf"(?:\[\w+\]: *)?({EXCEPTION_NAME})(?::\s*|$)")
# Three plain words in a row are seldom a value.
PROSE = re.compile(r"(?<!\S)(?:[A-Za-z][a-z]*[,.:]?\s+){2,}[a-z]+[,.:!]?(?!\S)")
# With this many characters of its own text in the message, a whole template is no coincidence.
TELLING_CHARACTERS = 28
MIN_PART_CHARACTERS = 10

Spans = list[tuple[int, int]]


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
        self._readings = [_Reading(self.text.removesuffix("...").removesuffix("…") or self.text)]
        if self.text.endswith(("...", "…")):
            self._readings.append(_Reading(self.text))
        if self.exception:
            # What looks like the exception's name may be the message's first word.
            self._readings.append(_Reading(self.printed))

    @property
    def nested(self) -> Message | None:
        """The error that this one quotes on a line of its own."""
        quoted = [line for line in self.text.splitlines()[1:] if EXCEPTION_PREFIX.match(line.strip())]
        return Message(quoted[-1]) if quoted else None

    def fit(self, parts: list[list[str]], exception: str | None = None) -> float:
        """From 0, for no evidence, to 1, for a template that is the message under the same exception.

        Each part is a choice of templates. Several may be printed, in any order, within other text.
        """
        weight = 1.0
        if self.exception and exception != self.exception:
            weight = 0.9 if exception else 0.98
            # Libraries do raise an error again under another type, but a few common words do not show that.
            if exception:
                parts = [
                    [each for each in part if _letters(each) >= 2 * MIN_PART_CHARACTERS] for part in parts
                ]
        fits = [
            max((reading.fit(each) for reading in self._readings for each in part), default=0)
            for part in parts
        ]
        # Parts may repeat each other, so together they never beat one that is the whole message.
        return weight * max(0.9 * min(math.hypot(*fits), 1), *fits, 0) if self.text else 0


class _Reading:
    def __init__(self, text: str) -> None:
        self._spaced = " ".join(text.split())
        self._text = squeezed(text)
        self._is_prose = bytearray(len(self._text))
        for prose in PROSE.finditer(text):
            start, length = len(squeezed(text[: prose.start()])), len(squeezed(prose[0]))
            self._is_prose[start : start + length] = b"\1" * length

    def fit(self, spaced_template: str) -> float:
        template = squeezed(spaced_template)
        pieces = [piece for piece in template.split(HOLE) if piece]
        total = sum(map(len, pieces))
        is_excerpt = len(self._text) >= MIN_PART_CHARACTERS and self._text in template
        best = 0.8 + 0.1 * len(self._text) / total if is_excerpt else 0
        for spans in self._alignments(pieces, template):
            is_whole = _length(spans) == total
            best = max(
                best, self._fit_of_whole(spans, template) if is_whole else self._fit_of_part(spans, total)
            )
        # Spacing only tells near twins apart.
        same_spacing = best and all(
            piece in self._spaced for piece in " ".join(spaced_template.split()).split(HOLE)
        )
        return best if same_spacing else best * 0.995

    def _fit_of_whole(self, spans: Spans, template: str) -> float:
        """All of the template's text is in the message."""
        loose_ends = sum(
            end != HOLE and has_more
            for end, has_more in (
                (template[0], spans[0][0] > 0),
                (template[-1], spans[-1][1] < len(self._text)),
            )
        )
        letters = _letters(template)
        share = _length(spans) / len(self._text)
        is_long = letters >= MIN_PART_CHARACTERS
        is_snug = not loose_ends and self._stray_prose(spans) <= 0.5 * letters and (is_long or share >= 0.25)
        if letters >= TELLING_CHARACTERS or (is_snug and letters >= 3) or (is_long and share >= 0.8):
            return _scaled(share) * 0.9**loose_ends * 0.999 ** template.count(HOLE)
        return 0

    def _fit_of_part(self, spans: Spans, total: int) -> float:
        """The message would be a part of what the template prints, so the template must explain its prose."""
        matched = _length(spans)
        share = matched / len(self._text)
        is_enough = matched >= TELLING_CHARACTERS or (share >= 0.5 and matched >= 1.5 * MIN_PART_CHARACTERS)
        if is_enough and self._stray_prose(spans) <= 0.15 * matched:
            return _scaled(share) * (0.7 + 0.1 * matched / total)
        return 0

    def _stray_prose(self, spans: Spans) -> int:
        return self._is_prose.count(1) - sum(self._is_prose.count(1, *span) for span in spans)

    def _alignments(self, pieces: list[str], template: str) -> Iterator[Spans]:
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


def _letters(template: str) -> int:
    return sum(map(str.isalpha, template))


def _length(spans: Spans) -> int:
    return sum(end - start for start, end in spans)


def _scaled(share: float) -> float:
    """Long values should not make a certain match look doubtful."""
    return math.sqrt(share)


def _overlap(left: str, right: str) -> int:
    """The length of the longest end of `left` that `right` begins with, if that is at least 3."""
    at = left.find(right[:3], max(len(left) - len(right), 0))
    while at >= 0 and not right.startswith(left[at:]):
        at = left.find(right[:3], at + 1)
    return len(left) - at if at >= 0 else 0
