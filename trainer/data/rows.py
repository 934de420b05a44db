"""Streams the rows of a JSONL, JSON or Parquet file, each with its place."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from trainer.errors import UsageError, first_line

MAX_ROW_CHARS = 1 << 24
_READ_CHARS = 1 << 16
_BETWEEN_ROWS = re.compile(r"[\s,]*")
_TOO_LONG = f"over {MAX_ROW_CHARS:,} characters"


class BadRow(Exception):
    """Why one row cannot be used."""


@dataclass(frozen=True)
class Row:
    place: str
    value: object  # a BadRow where the text could not be parsed


class Rejects:
    """Counts bad rows by reason and remembers where the first few of each are."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._places: dict[str, list[str]] = {}

    def add(self, place: str, reason: BadRow) -> None:
        # Reasons can quote the data, and memory must not grow with it.
        key = str(reason) if str(reason) in self._counts or len(self._counts) < 20 else "other faults"
        self._counts[key] += 1
        if self._counts[key] <= 5:
            self._places.setdefault(key, []).append(place)

    def summary(self) -> list[str]:
        return [
            f"skipped {count:,} {'row' if count == 1 else 'rows'}: {reason} "
            f"({', '.join(self._places[reason])}{', ...' if count > 5 else ''})"
            for reason, count in self._counts.most_common()
        ]


def read_rows(path: Path) -> Iterator[Row]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        yield from _parquet(path)
        return
    try:
        with path.open(encoding="utf-8-sig") as file:
            is_list = file.read(_READ_CHARS).lstrip().startswith("[")
            file.seek(0)
            yield from _json(file, path, is_list) if is_list or suffix == ".json" else _lines(file)
    except UnicodeDecodeError:
        raise UsageError(
            f"{path} is not UTF-8 text. Save it as UTF-8 JSONL or JSON, or as .parquet."
        ) from None


def _lines(file: TextIO) -> Iterator[Row]:
    number = 0
    while line := file.readline(MAX_ROW_CHARS):
        number += 1
        if len(line) == MAX_ROW_CHARS and not line.endswith("\n"):
            while line and not line.endswith("\n"):
                line = file.readline(MAX_ROW_CHARS)
            yield Row(f"line {number}", BadRow(_TOO_LONG))
        elif line.strip():
            yield Row(f"line {number}", _parse(line))


def _parse(line: str) -> object:
    try:
        # A list whose brackets were cut off leaves a comma.
        return json.loads(line.rstrip().removesuffix(","))
    except ValueError:
        return BadRow("not one whole JSON value on its line")
    except RecursionError:
        return BadRow("nested too deeply")


def _bad_json(path: Path, line: int, text: str, error: Exception) -> UsageError:
    """`text` starts on `line`, with the row that could not be parsed."""
    fault = "too deep or too large"
    if not text:
        fault = "the list is not closed"
    elif isinstance(error, json.JSONDecodeError):
        line += error.lineno - 1
        rest = text[error.pos :][:20].partition("\n")[0]
        fault = f"{error.msg.removesuffix(' at')} at {ascii(rest) if rest else 'the end of the line'}"
    what = f"not valid JSON, or a row {_TOO_LONG}" if len(text) > MAX_ROW_CHARS else "not valid JSON"
    return UsageError(f"{path}:{line}: {what}: {fault}. Mend it, or use JSONL, where bad rows are skipped.")


def _json(file: TextIO, path: Path, is_list: bool) -> Iterator[Row]:
    """The items of one list, or values one after another. A fault hides where the next row starts."""
    text, line, ended = file.read(_READ_CHARS), 1, False
    if is_list:
        text = text.replace("[", " ", 1)
    decoder = json.JSONDecoder()
    while True:
        gap = _BETWEEN_ROWS.match(text).end()  # type: ignore[union-attr]
        line, text = line + text.count("\n", 0, gap), text[gap:]
        if is_list and text.startswith("]"):
            is_list, text = False, text[1:]
            continue
        if ended and not text and not is_list:
            return
        try:
            value, end = decoder.raw_decode(text)
        except (ValueError, RecursionError) as error:
            if ended or len(text) > MAX_ROW_CHARS:
                raise _bad_json(path, line, text, error) from None
        else:
            if ended or end < len(text):
                yield Row(f"line {line}", value)
                line, text = line + text.count("\n", 0, end), text[end:]
                continue
        more = file.read(max(_READ_CHARS, len(text)))
        text, ended = text + more, not more


def _parquet(path: Path) -> Iterator[Row]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise UsageError(f"reading {path} needs pyarrow. Run `pip install pyarrow`, or use JSONL.") from None
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            values = (value for batch in file.iter_batches(256) for value in batch.to_pylist())
            for number, value in enumerate(values, 1):
                yield Row(f"row {number}", value)
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(f"{path} is not a whole Parquet file: {first_line(error)} Copy it again.") from None
