"""Sets values in a YAML file by splicing text, so that its comments, layout and encoding stay as they are."""

from __future__ import annotations

import codecs
import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import yaml

from orchestrator.config.document import canonical

Value = str | int | Mapping[str, "Value"]
_ENCODINGS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class NotEditable(Exception):
    """The place is shared through an alias, or is not a mapping."""


class _Span(NamedTuple):
    """Unlike PyYAML's nodes, it has an alias where it is written, and ends before any comments."""

    event: yaml.Event
    start: int
    end: int
    column: int
    children: list[_Span]


def _span(event: yaml.Event, events: Iterator[yaml.Event]) -> _Span:
    assert event.start_mark and event.end_mark
    children, end = [], event.end_mark.index
    if isinstance(event, yaml.CollectionStartEvent):
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            children.append(_span(inner, events))
        assert inner.end_mark
        end = inner.end_mark.index if event.flow_style else max(child.end for child in children)
    return _Span(event, event.start_mark.index, end, event.start_mark.column, children)


def _inline(value: Value) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_inline(key)}: {_inline(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, int):
        return str(value)
    with contextlib.suppress(ValueError):  # which is how YAML takes 2026-13-45
        if re.fullmatch(r"[\w/~][\w/.@+-]*", value) and yaml.safe_load(value) == value:
            return value
    return json.dumps(value, ensure_ascii=not value.isprintable())


def _lines(mapping: Mapping[str, Value], column: int) -> Iterator[str]:
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            yield f"{' ' * column}{_inline(key)}:"
            yield from _lines(value, column + 2)
        else:
            yield f"{' ' * column}{_inline(key)}: {_inline(value)}"


def _is_null(span: _Span) -> bool:
    event = span.event
    if not isinstance(event, yaml.ScalarEvent) or event.style:
        return False
    return event.value.lower() in ("", "~", "null")


class Editor:
    def __init__(self, data: bytes) -> None:
        self._mark = next((mark for mark in _ENCODINGS if data.startswith(mark)), b"")
        self._encoding = _ENCODINGS.get(self._mark, "utf-8")
        self._text = data.removeprefix(self._mark).decode(self._encoding)
        self._newline = "\r\n" if "\r\n" in self._text else "\n"

    def data(self) -> bytes:
        return self._mark + self._text.encode(self._encoding)

    def _root(self) -> _Span | None:
        events = yaml.parse(self._text, yaml.SafeLoader)
        return next(
            (_span(event, events) for event in events if isinstance(event, yaml.MappingStartEvent)), None
        )

    def _splice(self, start: int, end: int, text: str) -> None:
        self._text = self._text[:start] + text + self._text[end:]

    def _add_lines(self, after: int, mapping: Mapping[str, Value], column: int) -> None:
        """Beneath the line that holds the character before `after`."""
        at = self._text.find("\n", max(0, after - 1)) + 1
        if self._text and not at:
            self._text += self._newline
            at = len(self._text)
        self._splice(at, at, "".join(line + self._newline for line in _lines(mapping, column)))

    def set(self, path: Sequence[str], value: Value) -> None:
        """`path` alternates between keys of ours, in any letter case, and names of the user's."""
        span, key, in_flow, depth = self._root(), None, False, 0
        while span and isinstance(span.event, yaml.MappingStartEvent) and depth < len(path):
            spelled = str.strip if depth % 2 else canonical
            pairs = zip(span.children[::2], span.children[1::2], strict=True)
            found = [pair for pair in pairs if spelled(getattr(pair[0].event, "value", "")) == path[depth]]
            if not found:
                break
            in_flow, (key, span), depth = bool(span.event.flow_style), found[0], depth + 1
        for name in reversed(path[depth:]):
            value = {name: value}
        if span and key and (depth == len(path) or _is_null(span)):
            if isinstance(value, Mapping) and not in_flow:
                self._splice(span.start, span.end, "")
                self._add_lines(key.end, value, key.column + 2)
            else:
                gap = " " if span.start == span.end else ""  # an empty value starts right at the colon
                self._splice(span.start, span.end, gap + _inline(value))
            return
        assert isinstance(value, Mapping)
        if span is None:
            self._add_lines(len(self._text), value, 0)
        elif not isinstance(span.event, yaml.MappingStartEvent):
            raise NotEditable
        elif not span.event.flow_style:
            self._add_lines(span.end, value, span.children[0].column)
        elif span.children:
            self._splice(span.children[-1].end, span.children[-1].end, f", {_inline(value)[1:-1]}")
        else:
            self._splice(span.end - 1, span.end - 1, _inline(value)[1:-1])
