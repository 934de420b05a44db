"""The application: its screens, themes and global keys."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen, Screen

from orchestrator.client import Client
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.tui import themes
from orchestrator.tui.background import in_thread, start_work
from orchestrator.tui.board import Board
from orchestrator.tui.screens.dialogs import Confirmation, Help, Palette, explained_bindings
from orchestrator.tui.screens.fleet import FleetScreen
from orchestrator.tui.screens.runs import RunsScreen
from orchestrator.tui.screens.sweeps import SweepsScreen
from orchestrator.tui.voice import Voice


class Dashboard(App[None]):
    TITLE = "orchestrator"
    CSS_PATH = "dashboard.tcss"
    MODES: ClassVar[dict[str, str | Callable[[], Screen[Any]]]] = {
        "Runs": RunsScreen,
        "Fleet": FleetScreen,
        "Sweeps": SweepsScreen,
    }
    DEFAULT_MODE = "Runs"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (130, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (36, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark", "help", "Help", show=False, tooltip="List the keys"),
        Binding("t", "toggle_dark", "Theme", show=False, tooltip="Switch between dark and light"),
        Binding("ctrl+r", "reconnect", "Reconnect", show=False, tooltip="Try every lost node again now"),
        Binding("q", "quit", "Quit", tooltip="Leave; runs go on"),
        Binding("ctrl+c", "quit", "Quit", show=False, system=True),
    ]

    def __init__(self, client: Client) -> None:
        colourless = bool(os.environ.get("NO_COLOR"))
        super().__init__(ansi_color=colourless or None)
        self.animation_level = "none"
        self.ansi_theme_dark, self.ansi_theme_light = themes.DARK_PALETTE, themes.LIGHT_PALETTE
        for theme in (themes.DARK, themes.LIGHT):
            self.register_theme(theme)
        self._memory = themes.Memory(client.home)
        self.theme = "ansi-dark" if colourless else self._memory.recall()
        self.voice = client.reporter = Voice(self)
        self._under_way = 0
        self.board = Board(client, self)

    def on_mount(self) -> None:
        self.board.start()

    def perform(self, action: Callable[[], str]) -> None:
        """It goes on, and says how it went, whichever screens are closed meanwhile."""
        start_work(self, self._attempt, action, alone=False)

    async def _attempt(self, action: Callable[[], str]) -> None:
        self._under_way += 1
        try:
            self.voice.say(await in_thread(action))
        except OrchestratorError as error:
            self.voice.say(str(error), "error")
        finally:
            self._under_way -= 1

    def action_toggle_dark(self) -> None:
        if not self.no_color:
            self.theme = (themes.LIGHT if self.current_theme.dark else themes.DARK).name
            self._memory.keep(self.theme)

    def action_reconnect(self) -> None:
        self.voice.declined.clear()
        self.board.reconnect()

    async def action_quit(self) -> None:
        if self._under_way:
            asked = Confirmation(
                "Quit", "Quit now?", "An action is still under way, and may be left half done."
            )
            self.push_screen(asked, lambda agreed: self.exit() if agreed else None)
        else:
            self.exit()

    def action_help(self) -> None:
        if not isinstance(self.screen, ModalScreen):
            self.push_screen(Help(explained_bindings(self.screen)))

    def action_command_palette(self) -> None:
        if not isinstance(self.screen, Palette):
            self.push_screen(Palette())

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for node, binding, _, _ in explained_bindings(screen):
            yield SystemCommand(
                f"{binding.description} ({self.get_key_display(binding)})",
                binding.tooltip,
                functools.partial(self.run_action, binding.action, node),
            )
