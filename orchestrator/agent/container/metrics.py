"""A job's metrics: the JSON lines that it wrote for us, or else what it printed."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from orchestrator.agent.container.folder import RunFolder
from orchestrator.agent.container.lines import last_lines, whole_lines
from orchestrator.protocol.curves import metric_key
from orchestrator.protocol.files import size_of
from orchestrator.protocol.records import Value

Row = dict[str, Any]
Parser = Callable[[bytes], list[Row]]
_MAX_LINE_BYTES = 1 << 16
_MAX_LATEST = 24
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|[-+]?(?:nan|inf(?:inity)?)\b"
_QUANTITIES = "loss|acc|accuracy|ppl|perplexity|reward|score|f1|bleu|wer|auc|mse|mae|rmse|tau"
_COUNTERS = "step|iter|iteration|epoch"
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def _non_finite(word: str) -> str:
    """JSON has no such numbers, so they travel as the text that `float` reads."""
    return word


def json_rows(data: bytes) -> list[Row]:
    rows = []
    # A number such as 1e999 is valid JSON and still infinite. Looking at each one is slow, so only then.
    overflows = re.search(rb"[eE]\+?\d{3}", data)
    decode = json.JSONDecoder(parse_constant=_non_finite, parse_float=_value if overflows else None).decode
    for line in data.decode("utf-8-sig", "replace").split("\n"):
        with contextlib.suppress(ValueError, RecursionError):
            if len(line) <= _MAX_LINE_BYTES and isinstance(row := decode(line), dict):
                rows.append(row)
    return rows


def _value(text: str) -> Value:
    number = float(text)
    if not math.isfinite(number):
        return json.dumps(number)
    return int(number) if text.isdigit() and number < 1 << 53 else number


@functools.cache
def _patterns(wanted: str | None) -> tuple[re.Pattern[str], re.Pattern[str]]:
    quantities = _QUANTITIES + (f"|{re.escape(wanted.split()[-1])}" if wanted else "")
    quantity = re.compile(rf"(?<![a-z])(?:{quantities})(?![a-z])", re.IGNORECASE)
    # A name, then `=` or `:`; or only a space, if it is a name that we know.
    pair = re.compile(
        r"(?<![\w/@.-])(?:(?P<part>train|training|val|valid|validation|eval|test|best"
        # Any other word before `loss:` makes it another quantity too, unless it is a log level.
        rf"|(?-i:[A-Za-z][a-z]{{1,24}})(?= (?:{quantities})[: ])) )?"
        rf"(?:(?P<name>[a-z][\w/@.-]{{0,63}})['\"]? {{0,8}}[=:] {{0,16}}(?:['\"]|tensor\(|np\.float\d\d\()?"
        rf"|(?P<known>(?:\w{{1,32}}[_/])?(?:{quantities}|{_COUNTERS}|lr)) {{1,16}}\[?)"
        rf"(?P<value>{_NUMBER})(?![:.,]?\d)",
        re.IGNORECASE,
    )
    return quantity, pair


def printed_rows(data: bytes, pattern: str | None = None, wanted: str | None = None) -> list[Row]:
    """From lines such as `step 10 loss=2.3` or Hugging Face's dicts, or by the named groups of `pattern`."""
    quantity, pair = _patterns(wanted)
    rows = []
    for line in _COLOURS.sub("", data.decode(errors="replace")).splitlines():
        row: Row = {}
        if len(line) > _MAX_LINE_BYTES:
            continue
        if pattern:
            for found in re.finditer(pattern, line):
                for name, text in found.groupdict().items():
                    if number := re.match(_NUMBER, (text or "").strip(), re.IGNORECASE):
                        row[name] = _value(number[0])
        elif quantity.search(line):
            for found in pair.finditer(line):
                name = "_".join(filter(None, (found["part"], found["name"] or found["known"])))
                row[name.lower()] = _value(found["value"])
            if not any(map(quantity.search, row)):
                continue
        if row:
            rows.append(row)
    return rows


def source(folder: RunFolder, pattern: str | None) -> tuple[str, Parser]:
    if size_of(folder.metrics) and not pattern:
        return folder.metrics, json_rows
    return folder.log, functools.partial(printed_rows, pattern=pattern)


def latest(folder: RunFolder, pattern: str | None) -> dict[str, Value]:
    path, parse = source(folder, pattern)
    values = {
        name[:64]: value
        for row in parse(last_lines(path, 16384))
        for name, value in row.items()
        if (type(value) in (int, float) and abs(value) < 1e18) or value in ("NaN", "Infinity", "-Infinity")
    }
    return dict(list(values.items())[:_MAX_LATEST])


def _series_in(path: str, parse: Parser, name: str, longer: set[str]) -> Iterator[float]:
    """Adds to `longer` the names that end in this one."""
    offset = 0
    while data := whole_lines(path, offset, 1 << 20, final=True):
        offset += len(data)
        for row in parse(data):
            for key, value in row.items():
                if metric_key(key) == name and not isinstance(value, bool):
                    with contextlib.suppress(TypeError, ValueError, OverflowError):
                        yield float(value)
                elif len(longer) < 2 and metric_key(key).endswith(f"_{name}"):
                    longer.add(metric_key(key))


def series(folder: RunFolder, name: str, pattern: str | None) -> Iterator[float]:
    """Each value of one metric, from the metrics file, or from the log if that file has none.

    `loss` also stands for a printed `Average loss`, provided that the log has no other.
    """
    printed, longer = functools.partial(printed_rows, pattern=pattern, wanted=name), set[str]()

    def sources() -> Iterator[Iterator[float]]:
        if not pattern:
            yield _series_in(folder.metrics, json_rows, metric_key(name), set())
        yield _series_in(folder.log, printed, metric_key(name), longer)
        if len(longer) == 1:
            yield _series_in(folder.log, printed, longer.pop(), set())

    for values in sources():
        if (first := next(values, None)) is not None:
            yield first
            yield from values
            return
