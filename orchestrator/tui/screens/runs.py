"""Every run. A large terminal also has the GPUs above, and the chosen run's curve and log below."""

from __future__ import annotations

import shlex
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input, Static

from orchestrator.protocol.views import Run
from orchestrator.tui.run_columns import newest_first, run_columns, searchable, trouble_of
from orchestrator.tui.screens.actions import RUN_ACTIONS
from orchestrator.tui.screens.main_page import MainPage
from orchestrator.tui.text import Piece, line, words
from orchestrator.tui.widgets.bars import Bar
from orchestrator.tui.widgets.curves_view import COLOURS
from orchestrator.tui.widgets.gpu_table import GpuTable, gpu_slots
from orchestrator.tui.widgets.preview import Preview
from orchestrator.tui.widgets.prompt import Prompt
from orchestrator.tui.widgets.table import Column, Table

MAX_MARKED = len(COLOURS)
_FIRST_STEPS = words(
    ("No runs yet.", "bold"),
    " Start one in your project's folder, and it appears here:\n\n",
    ("  orchestrator run -- python train.py\n", "cyan"),
    ("  orchestrator train model=MODEL data=chat.jsonl", "cyan"),
)


class RunsScreen(MainPage):
    AUTO_FOCUS = "#runs"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Open", key_display="⏎", tooltip="Open the run's log"),
        Binding("d", "open('Diagnosis')", "Why", tooltip="Diagnose the run, down to the source line"),
        Binding("slash", "filter", "Filter", priority=True, tooltip="Filter by words; -word leaves runs out"),
        Binding("o", "sort", "Sort", tooltip="Sort by the next column"),
        Binding("O", "reverse", "Reverse", show=False, tooltip="Reverse the order"),
        Binding("space", "mark", "Mark", tooltip="Mark the run for comparing"),
        Binding("c", "compare", "Compare", tooltip="Compare the marked runs' curves and code"),
        Binding("m", "open('Metrics')", "Metrics", show=False, tooltip="Open the run's charts"),
        *RUN_ACTIONS,
        Binding("escape", "clear", "Clear", show=False, tooltip="Clear the filter and the marks"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._marked: list[str] = []
        self._order: Column[Run] | None = None
        self._reversed = False
        self._listed: object = None
        self._haystacks: dict[str, tuple[Run, str]] = {}

    @property
    def subject(self) -> Run | None:
        return self._table.current

    def body(self) -> ComposeResult:
        self._gpus = GpuTable(self.board, id="overview")
        self._gpus.can_focus = self._gpus.display = False
        self._table = Table(run_columns(self.board, self._marked), lambda run: run["id"], id="runs")
        self._empty = Static(id="empty")
        self._outage, self._status = Bar(id="outage"), Bar(classes="status")
        self._empty.display = self._outage.display = False
        self._preview = Preview(self.board.client)
        self._filter = Prompt("Words to look for, such as: failed lr -smoke", self._table)
        yield from (
            self._outage,
            self._gpus,
            self._table,
            self._empty,
            self._status,
            self._preview,
            self._filter,
        )

    def update(self) -> None:
        self.board.look_for_local()
        self._list()
        slots, tall = gpu_slots(self.board), self.has_class("-tall")
        self._gpus.display = tall and bool(slots)
        if self._gpus.display:
            self._gpus.styles.height = min(len(slots) + 2, self.size.height // 4)
            self._gpus.show(slots)
        self._show_outage()
        self._show_emptiness()
        self._show_subject()
        self._fetch_trends()

    def on_screen_suspend(self) -> None:
        if not self.is_current:
            self._preview.show(None)

    def _haystack(self, run: Run) -> str:
        known = self._haystacks.get(run["id"])
        if not known or known[0] is not run:
            known = self._haystacks[run["id"]] = run, searchable(run)
        return known[1]

    def _list(self, *, from_top: bool = False) -> None:
        terms = self._filter.value.lower().split()
        if self._listed == (listed := (self.board.revision, terms, self._order, self._reversed)):
            self._table.redraw()
            return
        self._listed, runs = listed, list(self.board.runs.values())
        if not terms:
            self._haystacks.clear()
        for term in terms:
            unwanted = term.startswith("-") and not term.startswith("--")
            if word := term[1:] if unwanted else term:
                runs = [run for run in runs if (word in self._haystack(run)) != unwanted]
        runs.sort(key=newest_first)
        if self._order and self._order.order:
            runs.sort(key=self._order.order)
        self._table.title_marks = {self._order.title: "▼" if self._reversed else "▲"} if self._order else {}
        self._table.show(runs[::-1] if self._reversed else runs, from_top=from_top)

    def _show_outage(self) -> None:
        problems = [node.problem for node in self.board.nodes.values() if node.problem]
        self._outage.display = bool(problems)
        self._outage.show(
            line(" ", *((f"{problem.message} ", "red") for problem in problems)),
            line((" 2 says more ", "dim")),
        )

    def _show_emptiness(self) -> None:
        advice: Text | None = None
        if self.board.runs and not self._table.rows:
            advice = words("No run matches. Esc clears the filter.")
        elif not self.board.runs and all(node.problem for node in self.board.nodes.values()):
            advice = words("No node answers. 2 says why, and Ctrl-R tries again.")
        elif not self.board.runs:
            waiting = [
                node.name for node in self.board.nodes.values() if not (node.connected or node.problem)
            ]
            advice = words(f"Connecting to {', '.join(waiting)}…") if waiting else _FIRST_STEPS
        self._empty.display = advice is not None
        if advice and advice != self._empty.content:
            self._empty.update(advice)

    @on(Table.Moved, "#runs")
    def _show_subject(self) -> None:
        run, rows = self.subject, self._table.rows
        about: list[Piece] = []
        if run:
            about = [(f" {run['id']}  ", "bold"), *(trouble_of(run) or [shlex.join(run["command"])])]
        filtered = f"/{self._filter.value}  " if self._filter.value else ""
        marked = f"{len(self._marked)} marked  " if self._marked else ""
        place = f"{self._table.cursor + 1:,}/{len(rows):,} " if rows else ""
        self._status.show(line(*about), line("  ", (filtered, "yellow"), (marked, "magenta"), (place, "dim")))
        self._preview.show(run if self.has_class("-tall") else None)

    @on(Table.Scrolled, "#runs")
    def _fetch_trends(self) -> None:
        self.board.want_trends(self._table.in_view)

    @on(Table.Chosen, "#runs")
    def _open_chosen(self) -> None:
        self.action_open()

    @on(Input.Changed)
    def _relist(self) -> None:
        self._list(from_top=True)
        self.update()

    def on_table_header_clicked(self, event: Table.HeaderClicked) -> None:
        if event.column.order:
            self._reversed = event.column is self._order and not self._reversed
            self._order = event.column
            self._relist()

    def action_sort(self) -> None:
        choices = [None, *(column for column in self._table.columns_shown if column.order)]
        following = choices.index(self._order) + 1 if self._order in choices else 0
        self._order, self._reversed = choices[following % len(choices)], False
        self._relist()

    def action_reverse(self) -> None:
        self._reversed = not self._reversed
        self._relist()

    def action_filter(self) -> None:
        self._filter.open()

    def action_clear(self) -> None:
        self._marked.clear()
        self._filter.value = ""
        self.update()

    def action_mark(self) -> None:
        if not (run := self.subject):
            return
        if run["id"] in self._marked:
            self._marked.remove(run["id"])
        elif len(self._marked) < MAX_MARKED:
            self._marked.append(run["id"])
        else:
            self.voice.say(f"No more than {MAX_MARKED} runs can be compared.")
        self._table.action_move(1)
        self.update()

    def action_compare(self) -> None:
        from orchestrator.tui.screens.compare import CompareScreen

        runs = [self.board.runs[run_id] for run_id in self._marked if run_id in self.board.runs]
        if len(runs) == 1 and self.subject and self.subject["id"] != runs[0]["id"]:
            runs.append(self.subject)
        if len(runs) < 2:
            self.voice.say("First mark two or more runs with the space bar.")
        else:
            self.app.push_screen(CompareScreen(runs))
