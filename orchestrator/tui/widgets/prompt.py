"""A line to type in, shown only while it is in use.

The key that opens it must have priority, or what is typed right behind it would be taken for commands.
"""

from __future__ import annotations

from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.widget import Widget
from textual.widgets import Input


class Prompt(Input):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "cancel", "Cancel")]

    def __init__(self, placeholder: str, returns_to: Widget) -> None:
        super().__init__(placeholder=placeholder, compact=True)
        self.cursor_blink = False
        self.display = False
        self._returns_to = returns_to

    def check_consume_key(self, key: str, character: str | None) -> bool:
        return key == "slash" or super().check_consume_key(key, character)

    def open(self) -> None:
        self.display = True
        self.screen.set_focus(self)

    def on_input_submitted(self) -> None:
        self._close()

    def action_cancel(self) -> None:
        self.value = ""
        self._close()

    def _close(self) -> None:
        self.screen.set_focus(self._returns_to)
        self.display = False
