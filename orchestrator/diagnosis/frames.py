"""Stack frames, as Python, faulthandler, py-spy, rich, IPython and pytest print them."""

from __future__ import annotations

import re
from dataclasses import replace

from orchestrator.diagnosis.finding import Frame

_NAME = r"(?P<function><[\w ]{1,40}>|[\w.]{1,200})"
_LINE = r"(?P<line>\d{1,9})"
#: Found anywhere in a line, since threads that die together write into each other's lines.
_PYTHON = re.compile(rf'File "(?P<file>[^"]{{1,500}})", line {_LINE}(?:,? in {_NAME})?')
_OTHER_STYLES = tuple(
    re.compile(pattern)
    for pattern in (
        rf"File (?P<file>[^\s\"]{{1,500}}):{_LINE}(?:, in {_NAME}|$)",  # IPython 8
        rf"(?P<file>Cell In ?\[\d+\]), line {_LINE}(?:, in {_NAME})?",
        rf"(?P<file>\S{{1,500}}\.py|<ipython-input[\w-]{{1,40}}>) in {_NAME}(?:\(|$)",  # IPython 7
        rf"(?P<file>\S{{1,500}}\.py):{_LINE}:(?: in {_NAME}| \w{{1,80}})?$",  # pytest
    )
)
_RICH = re.compile(rf"(?P<file>[/<\w.~][^:]{{0,500}}):{_LINE} ?in ?{_NAME}$")
#: py-spy may put the class before a method's name, which no other style does.
_PY_SPY = re.compile(rf"\s+(?:[\w<>.]{{1,200}}\.)?{_NAME} \((?P<file>[^()]{{1,500}}):{_LINE}\)$")
_MARKED_SOURCE = re.compile(rf"(?:-{{1,6}}>|[│|] [❱>]) {{1,6}}{_LINE} (?P<source>.*)")
_LIBRARY = re.compile(
    r"(?:site|dist)-packages/|/lib(?:64)?/python\d|^<(?:frozen|eval_with)|/bin/[\w-]+$"
    # py-spy leaves out the folder that a package is installed in.
    r"|^(?:torch|triton|concurrent|multiprocessing|asyncio)/|^(?:threading|queue|selectors|subprocess)\.py$"
)
_MAX_RICH_HEADING = 700


def _frame(match: re.Match[str] | None) -> Frame | None:
    if not match:
        return None
    return Frame(match["file"], int(match.groupdict().get("line") or 0), match["function"] or "<module>")


def python_frame(text: str) -> Frame | None:
    return _frame(_PYTHON.search(text))


def py_spy_frame(text: str) -> Frame | None:
    return _frame(_PY_SPY.match(text))


def is_library(frame: Frame) -> bool:
    return bool(_LIBRARY.search(frame.file))


def is_top_level(frame: Frame) -> bool:
    return frame.function in ("<module>", "_run_module_as_main")


class StackReader:
    """Collects the frames of one traceback, with their source lines."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self._expects_source = False
        self._rich_heading = ""
        #: Of rich's box, if the traceback came in one.
        self.width = 0

    def read(self, text: str, after_header: bool) -> bool:
        """Whether the line was a frame, or the source of one."""
        expected_source, self._expects_source = self._expects_source, False
        if frame := python_frame(text):
            self._expects_source = True
        elif self.frames and (marked := _MARKED_SOURCE.match(text)):
            source = marked["source"].replace("│", " ").strip()
            self.frames[-1] = replace(self.frames[-1], line=int(marked["line"]), source=source)
            return True
        elif expected_source and text.startswith("    "):
            self.frames[-1] = replace(self.frames[-1], source=text.strip(" ^~") or None)
            return True
        elif text.startswith("│"):
            frame = self._rich_frame(text)
        elif after_header:
            frame = next(filter(None, (_frame(style.match(text)) for style in _OTHER_STYLES)), None)
            self._expects_source = frame is not None
        if text.startswith("╰"):
            self.width = len(text)
        if frame:
            self.frames.append(frame)
        return frame is not None or text.startswith(("│", "╰"))

    def _rich_frame(self, text: str) -> Frame | None:
        """rich folds a long path over several rows of its box."""
        row = text.strip("│").rstrip()
        if not row[1:2].strip() or len(self._rich_heading) > _MAX_RICH_HEADING:
            self._rich_heading = ""
            return None
        self._rich_heading += row[1:]
        frame = _frame(_RICH.match(self._rich_heading))
        if frame:
            self._rich_heading = ""
        return frame
