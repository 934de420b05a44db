"""Take off what launchers, loggers and log collectors put in front of a line."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_TIME = rf"(?:\d{{2,4}}[-/]\d\d(?:[-/]\d{{2,4}})?[ T_])?{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_LEVEL = r"DEBUG|INFO|WARN(?:ING)?|ERROR|CRITICAL|FATAL"
_PLACE = r"[\w./<>-]{1,120}:\d{1,6}"

# Each takes at most one blank after it: the indentation that follows is a traceback's syntax.
_KNOWN = re.compile(
    "|".join(
        (
            r"\[(?:rank|Rank |RANK |rank: ?)(?P<rank>\d{1,6})\](?::[ ]?|[ ])",
            r"\[default(?P<local_rank>\d{1,6})\]:",
            r"\[\d{1,4},(?P<mpi_rank>\d{1,6})\]<std(?:out|err)>:",
            r"[ ]{0,3}(?P<slurm_rank>\d{1,4}):(?:[ ]|$)",
            r"(?P<actor>\([\w .:<>-]{0,80}pid=\d{1,8}(?:, ip=[\d.]{7,15})?\))[ ]?",
            rf"(?P<glog>[IWEFV])\d{{4}} {_CLOCK} +\d{{1,20}} {_PLACE}\](?: \[\d+/\d+(?:_\d+)?\])?[ ]?",
            rf"\[(?P<c10>[IWEF])(?:\d{{3,4}} {_CLOCK})? {_PLACE}\][ ]?",
            rf"\[(?P<letter>[IWEC]) {_TIME}(?: \w{{1,20}})?\][ ]?",
            rf"(?P<leading_level>{_LEVEL}) {_TIME} \[?{_PLACE}\][ ]?",
            rf"\[{_TIME}\] (?:[\w.]{{1,80}}: )?\[(?P<later_level>{_LEVEL})\][ ]?",
            rf"\[{_TIME}\][ ]?|{_TIME}(?: std(?:out|err) [FP])?(?:[ ]|$)",
            rf"[A-Z][a-z]{{2}} [ \d]\d {_CLOCK} \S{{1,64}} (?P<unit>[\w.@-]{{1,64}}\[\d{{1,8}}\]):[ ]?",
            r"(?P<service>[a-z][\w.-]{0,60}[-_]\d{1,3}) {1,30}\|(?:[ ]|$)",
        )
    )
)
_RANK_GROUPS = ("rank", "local_rank", "mpi_rank", "slurm_rank")
_WRITER_GROUPS = ("actor", "unit", "service")
_MAX_STACKED = 6
_LEVEL_WORD = re.compile(rf"(?<![\w=])(?:{_LEVEL})\b")
_LEVEL_WITHIN = 90

_TRACEBACK_LINE = re.compile(
    r'Traceback \(most recent call last\):|  File "[^"]{1,400}", line \d|(?<!│ )[╭╰]─'
)
#: What Python itself puts there, in exception groups and in the tracebacks that wrappers quote.
_PYTHON_MARGIN = re.compile(r"[\s^~|+>]*(?:Original |Exception Group )?")
_MAX_LEARNED = 4
_NUMBER = re.compile(r"\d+")


class Unprefixed(NamedTuple):
    text: str
    #: Tells apart the processes that share the log.
    writer: str
    rank: int | None
    #: The first letter of the log level that the line states, or "".
    level: str


def strip_known(text: str) -> Unprefixed:
    writer, rank, level = "", None, ""
    for _ in range(_MAX_STACKED):
        match = _KNOWN.match(text)
        if not match:
            break
        text = text[match.end() :]
        if match.lastgroup in _RANK_GROUPS:
            rank = int(match[match.lastgroup])
            writer += f"/{rank}"
        elif match.lastgroup in _WRITER_GROUPS:
            writer += match[match.lastgroup]
        elif match.lastgroup:
            level = match[match.lastgroup][0]
    if not level and (word := _LEVEL_WORD.search(text, 0, _LEVEL_WITHIN)):
        level = word[0][0]
    return Unprefixed(text, writer, rank, level)


def learn_prefix(texts: Iterable[str]) -> re.Pattern[str] | None:
    """A pattern for prefixes of unknown make, from what stands before several lines of a traceback."""
    shapes: Counter[str] = Counter()
    for text in texts:
        match = _TRACEBACK_LINE.search(text, 0, 600)
        if match and match.start() <= 200:
            prefix = text[: match.start()]
            if not _PYTHON_MARGIN.fullmatch(prefix):
                shapes[_NUMBER.sub("0", prefix)] += 1
    common = [shape for shape, count in shapes.most_common(_MAX_LEARNED) if count > 1]
    if not common:
        return None
    return re.compile("|".join(_pattern_of(shape) for shape in sorted(common, key=len, reverse=True)))


def _pattern_of(shape: str) -> str:
    body = shape.rstrip(" ")
    blanks = len(shape) - len(body)
    return re.escape(body).replace("0", r"\d{1,20}") + rf"[ ]{{0,{blanks}}}"
