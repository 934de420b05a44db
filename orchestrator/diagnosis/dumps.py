"""Read the stacks of all threads, as faulthandler and `py-spy dump` print them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from orchestrator.diagnosis.finding import Frame
from orchestrator.diagnosis.frames import py_spy_frame, python_frame
from orchestrator.diagnosis.lines import Line

_THREAD = re.compile(
    r"\s*(?:(?:Current thread|Thread) (?P<id>0x[0-9a-fA-F]+|\d+)(?: \[[^\]]{0,80}\])?|Stack)"
    r" \((?:most recent call first|(?P<state>idle|active)(?:\+gil)?|gil)\)"
)
#: A job's own watchdog prints some such heading, and then a stack as `traceback` formats it.
_HOME_MADE_HEADING = re.compile(
    r"\W{0,40}(?:Stack (?:for|of) |thread(?:id)?[ :])(?P<id>.{1,200})", re.IGNORECASE
)
_NEW_DUMP = re.compile(r"Process \d+: |Timeout \(\d[\d:.]*\)!|Fatal Python error")
_MAX_CRASH_REPORT_LINES = 5000


@dataclass
class Thread:
    id: str
    heading: Line
    #: py-spy saw it on a CPU.
    is_active: bool
    #: Innermost first.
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
        if heading := _THREAD.match(line.text) or _HOME_MADE_HEADING.match(line.text):
            thread = Thread(heading["id"] or "", line, heading.groupdict().get("state") == "active")
            if not dump or thread.id in seen[line.writer]:
                dump = latest[line.writer] = Dump(index)
                seen[line.writer] = set()
                dumps.append(dump)
            seen[line.writer].add(thread.id)
            dump.threads.append(thread)
            dump.end = index
        elif dump and (frame := python_frame(line.text) or py_spy_frame(line.text)):
            thread = dump.threads[-1]
            if ", in " in line.text:
                source = [
                    after.text.strip()
                    for after in lines[index + 1 : index + 2]
                    if after.text.startswith("    ")
                ]
                thread.frames.insert(0, replace(frame, source="".join(source) or None))
                thread.innermost_line = line
            else:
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
    dumps = read_dumps(lines[start : start + _MAX_CRASH_REPORT_LINES])
    # The others are headed "Thread", and it "Current thread" or "Stack".
    threads = dumps[0].threads if dumps else []
    crashed = (thread for thread in threads if not thread.heading.text.startswith("Thread"))
    return next((thread.frames[::-1] for thread in crashed), [])
