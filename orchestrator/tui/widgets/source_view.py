"""Source installed in a run's environment, coloured, with the lines that matter marked."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from rich.text import Text

from orchestrator.client import Client
from orchestrator.client.phrases import printable
from orchestrator.client.sources import SourceExcerpt
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.views import Run
from orchestrator.tui.background import in_thread, start_work
from orchestrator.tui.text import trouble
from orchestrator.tui.widgets.lines_view import Entry, LinesView

_CONTEXT_LINES = 80
_KEPT_LINES = 20  # above the spot, at least
_MAX_COLUMNS = 400
_INDENT = re.compile(r"^ +")
_DEFINITION = re.compile(r"\s*(?:def|class) \w+[(:]")


class Spot(NamedTuple):
    """A place in the source."""

    file: str
    path: str
    line: int
    marks: Mapping[int, tuple[str, str]]  # for a line, its label and colour
    known: SourceExcerpt | None = None  # what to show if the target cannot supply more
    package: str = "torch"


def _coloured(excerpt: SourceExcerpt, marks: Mapping[int, tuple[str, str]]) -> tuple[list[Entry], int]:
    from rich.syntax import Syntax

    lines = [printable(text[:_MAX_COLUMNS].replace("\n", " ")).expandtabs() for text in excerpt["lines"]]
    lines = [_INDENT.sub(lambda spaces: spaces[0][::2], text) for text in lines]  # torch nests deeply
    skip = 0
    if excerpt["first_line"] > 1:
        # From a definition, since an excerpt that begins inside a docstring would be coloured inside out.
        before = lines[: max(0, excerpt["line"] - excerpt["first_line"] - _KEPT_LINES)]
        skip = next((index for index, text in enumerate(before) if _DEFINITION.match(text)), 0)
    code = Syntax("", "python", theme="ansi_dark").highlight("\n".join(lines[skip:]))
    texts, entries = code.split("\n", allow_blank=True)[: len(lines) - skip], []
    for number, text in enumerate(texts, excerpt["first_line"] + skip):
        label, colour = marks.get(number, ("", ""))
        if colour:
            text = Text.assemble((text.plain, f"bold {colour}"))
        entries.append(Entry(text, (f"{label} {number}", f"bold {colour}" if colour else "dim")))
    return entries, excerpt["line"] - excerpt["first_line"] - skip


class SourceView(LinesView):
    def __init__(self, client: Client, run: Run) -> None:
        super().__init__(margin=10)
        self._client, self._run = client, run

    def visit(self, spot: Spot, *, fetch: bool = True) -> None:
        start_work(self, self._visit, spot, fetch)

    async def _visit(self, spot: Spot, fetch: bool) -> None:
        excerpt, title = spot.known, f"{spot.file}:{spot.line}"
        try:
            if fetch:
                excerpt = await in_thread(
                    self._client.src_show,
                    f"{spot.path}:{spot.line}",
                    package=spot.package,
                    context=_CONTEXT_LINES,
                    run=self._run,
                )
        except OrchestratorError as error:
            if not excerpt:
                self.present(title, [Entry(trouble(error))])
        if excerpt:
            self.present(title, *await in_thread(_coloured, excerpt, spot.marks))
