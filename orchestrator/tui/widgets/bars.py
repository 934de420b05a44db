"""The line at the top, which says where you are, and the one at the bottom, which says what you can press."""

from __future__ import annotations

from rich.style import Style
from rich.text import Text
from textual.widget import Widget

from orchestrator.tui.text import line


def button(label: Text, action: str) -> Text:
    label.stylize(Style.from_meta({"@click": action}))
    return label


def key_hint(key: str, display: str, description: str) -> Text:
    return button(line((f" {display} ", "bold yellow"), f"{description} "), f"app.simulate_key({key!r})")


def tabs(titles: list[str], chosen: str, action: str) -> Text:
    """Numbered, since the digits choose them."""
    buttons = []
    for number, title in enumerate(titles, 1):
        if title == chosen:
            label = line((f" {number} {title} ", "bold reverse"))
        else:
            label = line((f" {number} ", "dim"), f"{title} ")
        buttons.append(button(label, f"{action}({title!r})"))
    return Text().join(buttons)


class Bar(Widget):
    """One line, with a text at each end. The left one gives way."""

    ALLOW_SELECT = False

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self.auto_links = False
        self._ends = (Text(), Text())

    def show(self, left: Text, right: Text | None = None) -> None:
        if self._ends != (ends := (left, right or Text())):
            self._ends = ends
            self.refresh()

    def render(self) -> Text:
        left, right = self._ends[0].copy(), self._ends[1]
        left.truncate(max(1, self.size.width - right.cell_len), overflow="ellipsis", pad=True)
        return Text.assemble(left, right, no_wrap=True)


class KeyBar(Bar):
    """A footer that shows as many keys as fit, and always the one for help."""

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self._fit())

    def on_resize(self) -> None:
        self._fit()

    def _fit(self) -> None:
        keys, fixed = Text(), key_hint("question_mark", "?", "Help")
        if self.size.width >= 120:
            fixed = key_hint("ctrl+p", "^p", "Commands") + fixed
        for _, binding, _, _ in self.screen.active_bindings.values():
            key = key_hint(binding.key, self.app.get_key_display(binding), binding.description)
            if binding.show:
                if keys.cell_len + key.cell_len + fixed.cell_len > self.size.width:
                    break
                keys.append_text(key)
        self.show(keys, fixed)
