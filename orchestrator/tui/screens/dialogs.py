"""What appears over a screen: the keys, the commands, a confirmation, a question from SSH."""

from __future__ import annotations

from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import ActiveBinding, Binding, BindingType
from textual.command import CommandList, CommandPalette
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen, Screen
from textual.widgets import Input, Static

from orchestrator.tui.text import labelled, words
from orchestrator.tui.widgets.bars import Bar, key_hint


def explained_bindings(screen: Screen[Any]) -> list[ActiveBinding]:
    """The one list behind the help and the command palette."""
    active = screen.active_bindings.values()
    return list({each.binding.action: each for each in active if each.binding.tooltip}.values())


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,question_mark,q", "dismiss", "Close")]

    def __init__(self, bindings: list[ActiveBinding]) -> None:
        super().__init__()
        self._listed = bindings

    def compose(self) -> ComposeResult:
        rows = [(self.app.get_key_display(each.binding), each.binding.tooltip) for each in self._listed]
        moving = [
            ("↑ ↓ j k", "Move; also PgUp, PgDn, Home, End and the wheel"),
            ("tab", "Go to the next panel"),
        ]
        with VerticalScroll(classes="dialog") as box:
            box.border_title, box.border_subtitle = "Keys", "esc closes"
            yield Static(labelled([*rows, *moving], "bold yellow"))

    def on_click(self) -> None:
        self.dismiss()


class Palette(CommandPalette):
    """Textual's own raises KeyError if a page key comes between its list's filling and its layout."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("pageup", "page('page_up')", show=False),
        Binding("pagedown", "page('page_down')", show=False),
    ]

    async def action_page(self, action: str) -> None:
        commands = self.query_one(CommandList)
        if commands.scrollable_content_region:
            await commands.run_action(action)


class Confirmation(ModalScreen[bool]):
    """Enter does not confirm: it is too easily pressed twice."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)", "Yes"),
        Binding("n,escape", "dismiss(False)", "No"),
    ]

    def __init__(self, verb: str, question: str, consequence: str) -> None:
        super().__init__()
        self._verb, self._text = verb, words((question, "bold"), "\n", consequence, "\n")

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static(self._text)
            yield (choices := Bar())
        choices.show(key_hint("y", "y", self._verb) + key_hint("n", "n", "Cancel"))


class Question(ModalScreen[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)", "Cancel")]

    def __init__(self, question: str, secret: bool) -> None:
        super().__init__()
        self._question, self._secret = question, secret

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title, box.border_subtitle = "SSH", "enter answers, esc declines"
            yield Static(words(self._question.strip(), "\n"))
            yield Input(password=self._secret, compact=True)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)
