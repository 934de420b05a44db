"""The client's remarks and questions, which come from its threads."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from textual.app import App
from textual.notifications import SeverityLevel

from orchestrator.client.phrases import printable
from orchestrator.client.reporter import Reporter
from orchestrator.tui.screens.dialogs import Question

_REPEAT_SECONDS = 600.0


class Voice(Reporter):
    def __init__(self, app: App[Any]) -> None:
        self.work: tuple[str, float] | None = None  # long work under way, and the share that is done
        self.declined: set[str] = set()  # questions that are not to be asked again unbidden
        self._app = app
        self._said: dict[str, float] = {}

    def say(self, text: str, severity: SeverityLevel = "information") -> None:
        self._app.notify(printable(text), severity=severity, markup=False)

    def notice(self, text: str) -> None:
        """What is asked again and again would otherwise be remarked on each time."""
        now = time.monotonic()
        self._said = {said: at for said, at in list(self._said.items()) if now - at < _REPEAT_SECONDS}
        if text not in self._said:
            self._said[text] = now
            self.say(text)

    def progress(self, label: str, done: int, total: int) -> None:
        self.work = label, done / max(1, total)

    def progress_ended(self) -> None:
        self.work = None

    def ask(self, question: str, secret: bool) -> str | None:
        if question in self.declined:
            return None
        answers: SimpleQueue[str | None] = SimpleQueue()
        show: Callable[[], Any] = functools.partial(self._show, question, secret, answers.put)
        with contextlib.suppress(RuntimeError):  # the dashboard has closed
            self._app.call_from_thread(show)
            if (answer := answers.get()) is None:
                self.declined.add(question)
            return answer
        return None

    def _show(self, question: str, secret: bool, answer: Callable[[str | None], None]) -> None:
        self._app.push_screen(Question(question, secret), answer)
