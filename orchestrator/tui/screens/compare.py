"""Several runs' curves on one chart, above what differs between the first and another."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from orchestrator.client.phrases import PATCH_COLOURS, number
from orchestrator.client.results.comparison import Diff
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.views import Run
from orchestrator.tui.background import in_thread, start_work
from orchestrator.tui.screens.page import BACK, Page
from orchestrator.tui.text import line, name_of, trouble
from orchestrator.tui.widgets.curves_view import CurvesView
from orchestrator.tui.widgets.lines_view import Entry, LinesView

_MAX_LINES = 5000


def _differences(diff: Diff) -> Iterator[Text]:
    for prefix, pairs in (("", diff["settings"]), ("env ", diff["env"]), ("package ", diff["packages"])):
        for name, (first, second) in pairs.items():
            yield line((prefix + name, "bold"))
            for sign, value in (("-", first), ("+", second)):
                if value is not None:
                    yield line((f"{sign} {value}", PATCH_COLOURS[sign]))
    for name, reason in diff["not_compared"].items():
        yield line((f"Not compared: {name}. {reason}", "yellow"))
    if diff["same_failure"] is not None:
        yield line("Both failed the same way." if diff["same_failure"] else "They failed in different ways.")
    if not diff["code"] and "code" not in diff["not_compared"]:
        yield line(("The code is the same.", "dim"))
    for change in diff["code"]:
        yield line((change["path"], "bold"), (f" {change['change']}", "dim"))
        for text in (change["patch"] or "").split("\n")[2:-1]:
            yield line((text.expandtabs(), PATCH_COLOURS.get(text[:1])))
    for name, (before, after) in diff["metrics"].items():
        if before != after:
            yield line((f"last {name}  ", "bold"), f"{number(before) or 'none'} → {number(after) or 'none'}")


class CompareScreen(Page):
    AUTO_FOCUS = "CurvesView"
    BINDINGS: ClassVar[list[BindingType]] = [
        BACK,
        Binding("tab", "app.focus_next", "Panel"),
        Binding("n", "next_pair", "Next diff", tooltip="Show how the next run differs from the first"),
    ]

    def __init__(self, runs: list[Run]) -> None:
        super().__init__()
        self._runs, self._other = runs, 0

    def body(self) -> ComposeResult:
        self._curves, self._diff = CurvesView(self.board.client), LinesView()
        yield from (self._curves, self._diff)

    def heading(self) -> tuple[Text, Text]:
        return line((" Compare  ", "bold"), ", ".join(map(name_of, self._runs))), line()

    def on_mount(self) -> None:
        self._curves.open(self._runs)
        self.action_next_pair()

    def action_next_pair(self) -> None:
        self._other = self._other % (len(self._runs) - 1) + 1
        start_work(self, self._compare, self._runs[0], self._runs[self._other])

    async def _compare(self, first: Run, second: Run) -> None:
        client, title = self.board.client, f"From {name_of(first)} to {name_of(second)}"

        def entries() -> list[Entry]:
            found = list(map(Entry, itertools.islice(_differences(client.diff(first, second)), _MAX_LINES)))
            rest = line((f"For the rest: orchestrator diff {first['id']} {second['id']}", "yellow"))
            return found if len(found) < _MAX_LINES else [*found, Entry(rest)]

        self._diff.present(f"{title}…", [])
        try:
            self._diff.present(title, await in_thread(entries))
        except OrchestratorError as error:
            self._diff.present(title, [Entry(line(trouble(error)))])
