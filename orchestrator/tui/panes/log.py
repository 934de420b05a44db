"""The log, with search, pause and a jump to the error."""

from __future__ import annotations

from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widget import Widget
from textual.widgets import Input

from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.units import format_size
from orchestrator.tui.background import in_thread, start_work
from orchestrator.tui.panes.pane import Pane
from orchestrator.tui.run_columns import trouble_of
from orchestrator.tui.text import Piece, line, trouble
from orchestrator.tui.widgets.bars import Bar
from orchestrator.tui.widgets.log_view import LogView
from orchestrator.tui.widgets.prompt import Prompt


class LogPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "pause", "Pause", tooltip="Pause the log, or follow it again"),
        Binding("slash", "search", "Search", priority=True, tooltip="Search the whole log, from here back"),
        Binding("n", "find(True)", "Earlier", show=False, tooltip="Go to the match before"),
        Binding("N", "find(False)", "Later", show=False, tooltip="Go to the match after"),
        Binding("e", "error", "Error", tooltip="Jump to the error that is the root cause"),
        Binding("up,k", "scroll(-1)", "Up", show=False),
        Binding("down,j", "scroll(1)", "Down", show=False),
        Binding("pageup", "page(-1)", "Page up", show=False),
        Binding("pagedown", "page(1)", "Page down", show=False),
        Binding("home,g", "first", "Start", show=False, tooltip="Go to the start of the log"),
        Binding("end,G", "follow", "End", show=False, tooltip="Go to the end, and follow"),
    ]

    def compose(self) -> ComposeResult:
        self._log, self._status = LogView(self.client), Bar(classes="status")
        self._prompt = Prompt("Text to find, in either case", self._log)
        self._activity = ""
        self._opened = self._was_following = False
        yield from (self._log, self._status, self._prompt)

    def start(self) -> Widget:
        if not self._opened:
            self._log.open(self.run)
        elif self._was_following:
            self._log.follow()
        self._opened = True
        return self._log

    def stop(self) -> None:
        self._was_following = self._log.following
        self._log.pause()

    def outdated(self) -> None:
        self._show_status()

    @on(LogView.Changed)
    def _show_status(self) -> None:
        log = self._log
        mode: Piece = (" end ", "dim") if log.final else (" following ", "cyan")
        if log.only_ending:
            mode = (" only the end, as it was kept ", "yellow")
        elif not log.following:
            mode = (f" paused at {log.span[1] / max(1, log.total):.0%} ", "yellow")
        news: list[Piece] = [trouble(log.problem)] if log.problem else trouble_of(self.run)
        if self._activity:
            news = [self._activity]
        elif log.sought:
            news = [(f"/{log.sought}", "yellow"), ("  n earlier, N later", "dim")]
        self._status.show(line(mode, " ", *news), line((f"  {format_size(log.total)} ", "dim")))

    def _report(self, activity: str) -> None:
        self._activity = activity
        self._show_status()

    def action_pause(self) -> None:
        if self._log.following:
            self._log.pause()
        else:
            self.action_follow()

    def action_follow(self) -> None:
        self.workers.cancel_node(self)
        self._activity = ""
        self._log.follow()

    def action_scroll(self, rows: int) -> None:
        self._log.scroll_rows(rows)

    def action_page(self, direction: int) -> None:
        self._log.scroll_rows(direction * max(1, self._log.size.height - 1))

    def action_first(self) -> None:
        self._log.jump(0, mark=False)

    def action_search(self) -> None:
        self._prompt.open()

    @on(Input.Changed)
    def _highlight(self, event: Input.Changed) -> None:
        self.workers.cancel_node(self)
        self._log.sought, self._log.marked, self._activity = event.value, None, ""
        self._log.redraw()

    @on(Input.Submitted)
    def _begin_search(self) -> None:
        self.action_find(backwards=self._log.following or self._log.span[0] > 0)

    def action_find(self, backwards: bool) -> None:
        if self._log.sought:
            start_work(self, self._find, self._log.sought, backwards)

    async def _find(self, text: str, backwards: bool) -> None:
        log = self._log
        offset: int | None
        if log.marked is None:
            top, bottom = log.span
            offset = bottom if backwards else top
        else:
            offset = log.marked if backwards else log.marked + 1
        try:
            while offset is not None:
                self._report(f"Searching, at {offset / max(1, log.total):.0%}…")
                found, offset = await in_thread(
                    self.client.search_log, self.run, text, offset, backwards=backwards
                )
                if found is not None:
                    self._report("")
                    log.jump(found)
                    return
            self._report(f"No {'earlier' if backwards else 'later'} match for {text}")
        except OrchestratorError as error:
            self._report(error.message)

    def action_error(self) -> None:
        start_work(self, self._go_to_error)

    async def _go_to_error(self) -> None:
        self._report("Looking for the error…")
        try:
            found = await in_thread(self.client.diagnose, self.run)
        except OrchestratorError as error:
            self._report(error.message)
            return
        lines = [evidence for evidence in found["evidence"] if evidence["line"]]
        self._report("" if lines else "The log shows no error.")
        if lines:
            raised = (evidence for evidence in lines if (found["exception"] or "") in evidence["text"])
            self._log.jump(next(raised, lines[0])["offset"])
