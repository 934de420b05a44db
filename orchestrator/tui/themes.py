"""Two themes. Text names its colours as a terminal does, and the theme's palette says what they look like."""

from __future__ import annotations

import contextlib
from pathlib import Path

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme


def _palette(theme: Theme, colours: str) -> TerminalTheme:
    background, foreground, *eight = (
        Color.parse(colour or "").rgb for colour in (theme.background, theme.foreground, *colours.split())
    )
    return TerminalTheme(background, foreground, eight)


DARK = Theme(
    "dark", primary="#6ca8f7", foreground="#d9dee7", background="#14171d", surface="#1b1f27", panel="#262c37"
)
LIGHT = Theme(
    "light",
    primary="#1c62c4",
    foreground="#22272f",
    background="#fcfcfa",
    surface="#f1f2f2",
    panel="#e1e4e8",
    dark=False,
)
# Black, red, green, yellow, blue, magenta, cyan, white. Each can be read on its background.
DARK_PALETTE = _palette(DARK, "#747d8c #f7737f #84cf7e #e8bf6a #6ca8f7 #cd92f2 #5ccbd8 #d9dee7")
LIGHT_PALETTE = _palette(LIGHT, "#22272f #c42537 #1f7a35 #946200 #1c62c4 #8b3cc0 #0a7683 #6b7380")


class Memory:
    """The theme last chosen on this machine."""

    def __init__(self, home: str) -> None:
        self._marker = Path(home, "dashboard-is-light")

    def recall(self) -> str:
        return (LIGHT if self._marker.exists() else DARK).name

    def keep(self, name: str) -> None:
        with contextlib.suppress(OSError):
            if name == LIGHT.name:
                self._marker.touch()
            else:
                self._marker.unlink()
