"""What the screens share: the bars, keeping up with the board, and the actions on a run."""

from __future__ import annotations

import functools
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, cast

from rich.text import Text
from textual.app import ComposeResult, SuspendNotSupported
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widget import Widget

from orchestrator.client.phrases import STATE_COLOURS
from orchestrator.protocol.units import counted, format_size
from orchestrator.protocol.views import Run, is_finished
from orchestrator.tui.board import Board
from orchestrator.tui.screens.dialogs import Confirmation
from orchestrator.tui.text import Piece, line, name_of
from orchestrator.tui.voice import Voice
from orchestrator.tui.widgets.bars import Bar, KeyBar, tabs

if TYPE_CHECKING:
    from orchestrator.tui.app import Dashboard

_TICK_SECONDS = 2.0  # for the clocks on screen
RUN_ACTIONS: list[BindingType] = [
    Binding("s", "stop", "Stop", tooltip="Stop the run, after asking"),
    Binding("r", "rerun", "Rerun", tooltip="Run it again, with the same code"),
    Binding("R", "rerun(True)", "Resume", tooltip="Run it again in its own working folder"),
    Binding("p", "pull", "Pull", tooltip="Fetch what the run made, into pulled/"),
    Binding("x", "shell", "Shell", tooltip="Open a shell in the run's working folder"),
]
BACK = Binding("escape", "dismiss", "Back", tooltip="Go back")


class Page(Screen[None]):
    @property
    def board(self) -> Board:
        return cast("Dashboard", self.app).board

    @property
    def voice(self) -> Voice:
        return cast("Dashboard", self.app).voice

    @property
    def subject(self) -> Run | None:
        """The run that the actions mean."""
        return None

    def body(self) -> ComposeResult:
        yield from ()

    def heading(self) -> tuple[Text, Text]:
        """The two ends of the top bar."""
        return Text(), Text()

    def update(self) -> None:
        """Brings the body up to date with the board."""

    def compose(self) -> ComposeResult:
        self._top_bar = Bar(id="top")
        yield self._top_bar
        yield from self.body()
        yield KeyBar()

    def on_mount(self) -> None:
        self.board.changed.subscribe(self, lambda _: self.catch_up())
        self.set_interval(_TICK_SECONDS, self.catch_up)

    def on_screen_resume(self) -> None:
        self.catch_up()

    def on_screen_suspend(self) -> None:
        if not self.is_current:
            # Textual keeps what its last thousand widgets painted, closed or not. A refresh drops that.
            for widget in self.walk_children(Widget, with_self=True):
                widget.refresh()

    def on_resize(self) -> None:
        self.call_after_refresh(self.catch_up)

    def catch_up(self) -> None:
        if self.is_current:
            left, right = self.heading()
            work = self.voice.work
            self._top_bar.show(left, line((f"{work[0]} {work[1]:.0%} ", "yellow")) if work else right)
            self.update()

    def action_open(self, tab: str = "Log") -> None:
        from orchestrator.tui.screens.run import RunScreen

        if run := self.subject:
            self.app.push_screen(RunScreen(run, tab))

    def perform(self, work: Callable[[], str]) -> None:
        cast("Dashboard", self.app).perform(work)

    def confirm(self, verb: str, question: str, consequence: str, work: Callable[[], str]) -> None:
        self.app.push_screen(
            Confirmation(verb, question, consequence), lambda agreed: self.perform(work) if agreed else None
        )

    def whose(self, owner: str) -> str:
        return "" if owner == self.board.client.owner else f" It is {owner}'s, not yours."

    def action_stop(self) -> None:
        if not (run := self.subject):
            return
        if is_finished(run):
            self.voice.say(f"{name_of(run)} has ended already.")
            return
        client = self.board.client

        def stop() -> str:
            if is_finished(client.stop(run, any_owner=True)):
                return f"{name_of(run)} has ended."
            return f"{name_of(run)} will be stopped when its container is back."

        loss = "It leaves the queue." if run["state"] == "queued" else "What it has not saved is lost."
        self.confirm("Stop", f"Stop {name_of(run)}?{self.whose(run['owner'])}", loss, stop)

    def action_rerun(self, resume: bool = False) -> None:
        if not (run := self.subject):
            return
        again = functools.partial(self.board.client.rerun, run, resume=resume, any_owner=True)
        verb, consequence = (
            ("Resume", "A new run takes over its working folder, and may overwrite what is there.")
            if resume
            else ("Rerun", f"A new run of the same code and command is queued on {run['target']}.")
        )
        question = f"{verb} {name_of(run)}?{self.whose(run['owner'])}"
        self.confirm(verb, question, consequence, lambda: f"Submitted as {again()['id']}.")

    def action_pull(self) -> None:
        if not (run := self.subject):
            return
        client = self.board.client

        def pull() -> str:
            done = client.pull(run)
            files, size = counted(done["files"], "file"), format_size(done["bytes"])
            return f"Pulled {files} ({size}) into {done['destination']}."

        self.perform(pull)

    def action_shell(self) -> None:
        if not (run := self.subject):
            return
        path = self.board.client.inventory_path
        inventory = ["--inventory", path] if path else []
        argv = [sys.executable, "-P", "-m", "orchestrator", *inventory, "shell", "--run", run["id"]]
        try:
            with self.app.suspend():
                ended = subprocess.run(argv, stderr=subprocess.PIPE, text=True, errors="replace")
        except SuspendNotSupported:
            self.voice.say(
                f"This terminal cannot be lent. Use: orchestrator shell --run {run['id']}", "error"
            )
        else:
            if ended.returncode and ended.stderr.strip():
                self.voice.say(ended.stderr.strip()[-1000:], "error")


class MainPage(Page):
    """One of the three that the digits switch between."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("1", "app.switch_mode('Runs')", "Runs", show=False, tooltip="Show every run"),
        Binding("2", "app.switch_mode('Fleet')", "Fleet", show=False, tooltip="Show nodes, GPUs and queues"),
        Binding("3", "app.switch_mode('Sweeps')", "Sweeps", show=False, tooltip="Show the sweeps"),
    ]

    def heading(self) -> tuple[Text, Text]:
        nodes = self.board.nodes.values()
        states = Counter(run["state"] for run in self.board.runs.values())
        cards = {
            gpu["uuid"]: gpu for node in nodes if node.connected for t in node.targets for gpu in t["gpus"]
        }
        free = sum(not (gpu["run"] or gpu["stranger"]) for gpu in cards.values())
        lost = sum(bool(node.problem) for node in nodes)
        totals: list[Piece] = [
            *([(f"{counted(lost, 'node')} down  ", "bold red")] if lost else []),
            *(
                (f"{states[state]:,} {state}  ", STATE_COLOURS[state])
                for state in ("running", "queued")
                if states[state]
            ),
            *([(f"{free}/{len(cards)} GPUs free ", "green" if free else None)] if cards else []),
        ]
        return tabs(list(self.app.MODES), self.app.current_mode, "app.switch_mode"), line(*totals)
