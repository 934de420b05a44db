import asyncio
import contextlib
import re
import time

import pytest
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from orchestrator.tui.app import Dashboard


class Seat:
    """Someone in front of the dashboard, who presses keys and reads the screen."""

    def __init__(self, client, size):
        self.client, self.app = client, Dashboard(client)
        self._runner = asyncio.Runner()
        self._session = self.app.run_test(size=size, notifications=True)
        self.pilot = self.do(self._session.__aenter__())

    def do(self, coroutine):
        return self._runner.run(coroutine)

    def close(self):
        with self._runner:
            self.do(self._session.__aexit__(None, None, None))

    def strips(self):
        async def render():
            return self.app.screen._compositor.render_strips()

        return self.do(render())

    @property
    def text(self):
        return "\n".join(strip.text.rstrip() for strip in self.strips())

    def press(self, *keys):
        self.do(self.pilot.press(*keys))

    def type(self, text):
        self.press(*text, "enter")

    def until(self, probe):
        deadline = time.monotonic() + 60
        while not (found := probe()):
            assert time.monotonic() < deadline and self.app.is_running, self.text
            self.do(asyncio.sleep(0.03))
        return found

    def see(self, *patterns):
        """Waits until the screen has all of them."""
        self.until(lambda: all(re.search(pattern, self.text, re.MULTILINE) for pattern in patterns))

    def lose(self, pattern):
        self.until(lambda: not re.search(pattern, self.text, re.MULTILINE))

    def click(self, text):
        self.see(re.escape(text))
        y, row = next((y, row) for y, row in enumerate(self.text.split("\n")) if text in row)
        self.do(self.pilot.click(offset=(row.index(text), y)))

    def style_of(self, text):
        return next(segment.style for strip in self.strips() for segment in strip if text in segment.text)

    def picture(self):
        """The screen, less what differs from one time to the next."""
        text = None
        while text != (text := self.text):  # a plot is painted a frame after its title
            self.do(self.pilot.pause())
        text = re.sub(r"\b[0-9a-f]{10}\b", "#" * 10, text)
        text = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "YYYY-MM-DD hh:mm", text)
        return re.sub(r" +\d+s\b", lambda found: "Ns".rjust(len(found[0])), text) + "\n"


class Picture(SingleFileSnapshotExtension):
    file_extension = "txt"
    _write_mode = WriteMode.TEXT


@pytest.fixture
def stored(snapshot):
    """`pytest tests/tui --snapshot-update` stores new pictures."""
    return snapshot.use_extension(Picture)


@pytest.fixture
def sit(new_researcher, monkeypatch):
    """Opens a researcher's dashboard. It asks for `new_researcher` so as to close before they leave."""
    with contextlib.ExitStack() as seats:

        def open_dashboard(person, size=(80, 24), no_color=False):
            client = seats.enter_context(person.client(monkeypatch))
            monkeypatch.setenv("NO_COLOR", "1") if no_color else monkeypatch.delenv("NO_COLOR", raising=False)
            return seats.enter_context(contextlib.closing(Seat(client, size)))

        yield open_dashboard
