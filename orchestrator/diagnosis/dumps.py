"""Read the stacks of all threads, as faulthandler and `py-spy dump` print them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from orchestrator.diagnosis.finding import Frame
from orchestrator.diagnosis.frames import py_spy_frame, python_frame
from orchestrator.diagnosis.lines import Line

_THREAD = re.compile(
    r"\s*(?:(?:Current thread|Thread) (?P<id>0x[0-9a-fA-F]+|\d+)(?: \[[^\]]{0,80}\])?|Stack)"
    r" \((?:most recent call first|(?P<state>idle|active)(?:\+gil)?|gil)\)"
)
_NEW_DUMP = re.compile(r"Process \d+: |Timeout \(\d[\d:.]*\)!|Fatal Python error")
_MAX_CRASH_REPORT_LINES = 5000


@dataclass
class Thread:
    id: str
    heading: Line
    #: py-spy saw it on a CPU.
    is_active: bool
    #: Innermost first, as printed.
    frames: list[Frame] = field(default_factory=list)
    innermost_line: Line | None = None


@dataclass
class Dump:
    """The threads of one process at one moment."""

    #: Index of its last line.
    end: int
    threads: list[Thread] = field(default_factory=list)


def read_dumps(lines: list[Line]) -> list[Dump]:
    latest: dict[str, Dump] = {}
    seen: dict[str, set[str]] = {}
    dumps = []
    for index, line in enumerate(lines):
        dump = latest.get(line.writer)
        if heading := _THREAD.match(line.text):
            thread = Thread(heading["id"] or "", line, heading["state"] == "active")
            if not dump or thread.id in seen[line.writer]:
                dump = latest[line.writer] = Dump(index)
                seen[line.writer] = set()
                dumps.append(dump)
            seen[line.writer].add(thread.id)
            dump.threads.append(thread)
            dump.end = index
        elif dump and (frame := python_frame(line.text) or py_spy_frame(line.text)):
            thread = dump.threads[-1]
            thread.frames.append(frame)
            thread.innermost_line = thread.innermost_line or line
            dump.end = index
        elif dump and (_NEW_DUMP.match(line.text) or not line.text.startswith((" ", "\t"))):
            del latest[line.writer]
    return dumps


def crashed_stack(lines: list[Line], fatal_error_index: int) -> list[Frame]:
    """The frames of the thread that got the signal, outermost first."""
    start = fatal_error_index + 1
    if not any(_THREAD.match(line.text) for line in lines[start : start + 3]):
        return []
    for dump in read_dumps(lines[start : start + _MAX_CRASH_REPORT_LINES])[:1]:
        for thread in dump.threads:
            if not thread.heading.text.startswith("Thread"):
                return thread.frames[::-1]
    return []
