"""What can be done to the chosen run, from any screen that has one."""

from __future__ import annotations

import functools
import subprocess
import sys
from collections.abc import Callable

from textual.app import SuspendNotSupported
from textual.binding import Binding, BindingType

from orchestrator.protocol.units import counted, format_size
from orchestrator.protocol.views import Run, is_finished
from orchestrator.tui.screens.dialogs import Confirmation
from orchestrator.tui.screens.page import Page
from orchestrator.tui.text import name_of

STOP = Binding("s", "stop", "Stop", tooltip="Stop the run, after asking")
SHELL = Binding("x", "shell", "Shell", tooltip="Open a shell in the run's working folder")
RUN_ACTIONS: list[BindingType] = [
    STOP,
    Binding("r", "rerun", "Rerun", tooltip="Run it again, with the same code"),
    Binding("R", "rerun(True)", "Resume", tooltip="Run it again in its own working folder"),
    Binding("p", "pull", "Pull", tooltip="Fetch what the run made, into pulled/"),
    SHELL,
]


class ActionPage(Page):
    @property
    def subject(self) -> Run | None:
        """The run that the actions mean."""
        return None

    def action_open(self, tab: str = "Log") -> None:
        from orchestrator.tui.screens.run import RunScreen

        if run := self.subject:
            self.app.push_screen(RunScreen(run, tab))

    def confirm(self, verb: str, question: str, consequence: str, work: Callable[[], str]) -> None:
        asked = Confirmation(verb, question, consequence)
        self.app.push_screen(asked, lambda agreed: self.dashboard.perform(work) if agreed else None)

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
        verb, consequence = "Rerun", f"A new run of the same code and command is queued on {run['target']}."
        if resume:
            verb = "Resume"
            consequence = "A new run takes over its working folder, and may overwrite what is there."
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

        self.dashboard.perform(pull)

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
