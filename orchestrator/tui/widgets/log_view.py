"""A run's log, live. Only a window of it is here; scrolling and searching move the window."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable

from rich.style import Style
from textual import events
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from orchestrator.client import Client
from orchestrator.client.logs import LogChunk
from orchestrator.client.phrases import printable
from orchestrator.protocol.errors import OrchestratorError, Unreachable
from orchestrator.protocol.views import Run
from orchestrator.tui.background import RETRY_SECONDS, WAIT_SECONDS, in_thread, start_work
from orchestrator.tui.log_window import Line, LogWindow, drawn
from orchestrator.tui.text import wrapped

Place = tuple[int, int]  # a line's offset in the log, and one of its rows on screen
_PAGE_BYTES = 32 << 10
_MARGIN_LINES = 150
_LOOK_BACK_BYTES = 16 << 20  # past one progress bar, for something else to fill the screen with
_FRAME_SECONDS = 0.03
_FLOOD_FRAME_SECONDS = 0.1
# Any wait at all tells the node not to try again a container that it knows to be down.
_NO_WAIT = 0.001


class LogView(Widget, can_focus=True):
    ALLOW_SELECT = False

    class Changed(Message):
        """What a status line would say is different now."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.total = 0
        self.final = False
        self.only_ending = False  # a kept copy stands in for the log, and its offsets are its own
        self.problem: OrchestratorError | None = None
        self.sought = ""
        self.marked: int | None = None  # an offset in the line that was jumped to
        self._client = client
        self._run: Run | None = None
        self._window = LogWindow()
        self._top: Place | None = None  # None while following
        self._rows: list[Strip] | None = None
        self._scrolled = asyncio.Event()
        self._wrap = functools.lru_cache(maxsize=512)(self._wrapped)

    @property
    def following(self) -> bool:
        return self._top is None

    @property
    def span(self) -> tuple[int, int]:
        """The offsets between which the lines on screen lie."""
        top = self._top or self._last_page()
        after = self._window.index_at(self._moved(top, self.size.height - 1)[0]) + 1
        return top[0], self._window.lines[after].offset if after < len(self._lines) else self._window.end

    def open(self, run: Run | None) -> None:
        self._run, self._window, self.problem = run, LogWindow(), None
        self.total, self.final, self.only_ending = 0, False, False
        self.follow()

    def follow(self) -> None:
        self._top = self.marked = None
        self._start(self._keep_up)

    def pause(self) -> None:
        if self.following:
            self._top = self._last_page()
            self._start(self._browse)

    def jump(self, offset: int, *, mark: bool = True) -> None:
        self._top, self.marked = self._top or self._last_page(), offset if mark else None
        self._start(functools.partial(self._go_to, offset))

    def scroll_rows(self, count: int) -> None:
        if self.following and (count > 0 or self._last_page() == (0, 0)):
            return
        self.pause()
        assert self._top
        last = self._last_page()
        if count > 0 and self._top >= last and self._window.end >= self.total:
            self.follow()
        else:
            self._top = min(self._moved(self._top, count), max(last, self._top))
            self._scrolled.set()
            self.redraw()

    def redraw(self) -> None:
        self._rows = None
        self.refresh()
        self.post_message(self.Changed())

    def on_resize(self) -> None:
        self.redraw()

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.scroll_rows(-3)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.scroll_rows(3)

    # Reading

    def _start(self, task: Callable[[], Awaitable[None]]) -> None:
        self.workers.cancel_node(self)
        if self._run:
            start_work(self, self._persist, task)
        self.redraw()

    async def _persist(self, task: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                return await task()
            except OrchestratorError as error:
                self.problem = error
                if isinstance(error, Unreachable) and not self._window.end:
                    await self._show_ending(error)
                self.redraw()
                await asyncio.sleep(RETRY_SECONDS)

    async def _show_ending(self, outage: Unreachable) -> None:
        assert self._run
        with contextlib.suppress(OrchestratorError):  # the outage is on screen already
            if ending := await in_thread(self._client.kept_ending, self._run, outage):
                self._window, self.total, self.only_ending = LogWindow.of(0, ending), len(ending), True

    async def _read(self, offset: int, size: int = _PAGE_BYTES, wait: float = _NO_WAIT) -> LogChunk:
        assert self._run
        wait = _NO_WAIT if self.problem else wait
        chunk = await in_thread(self._client.read_log, self._run, offset, size, wait=wait)
        self._run, self.total, self.final, self.problem = chunk.run, chunk.total, chunk.final, None
        if self.only_ending:
            self._window, self.only_ending = LogWindow(), False
        return chunk

    async def _keep_up(self) -> None:
        wait = _NO_WAIT
        while True:
            chunk = await self._read(0 if self.only_ending else self._window.end, wait=wait)
            if flooded := chunk.total - chunk.end > 2 * _PAGE_BYTES:  # faster than anyone reads
                chunk = await self._read(chunk.total - _PAGE_BYTES)
                self._window = LogWindow.of(chunk.start, chunk.data)
            else:
                self._window.append(chunk.data)
            wait = WAIT_SECONDS
            self.redraw()
            await self._fill_screen()
            if chunk.final and chunk.end >= chunk.total:
                return
            if flooded or chunk.end >= chunk.total:
                await asyncio.sleep(_FLOOD_FRAME_SECONDS if len(chunk.data) > 4096 else _FRAME_SECONDS)

    async def _fill_screen(self) -> None:
        size = _PAGE_BYTES
        while self._window.start and size < _LOOK_BACK_BYTES and len(self._lines) < self.app.size.height:
            await self._read_earlier(min(size, 1 << 20))
            size *= 2

    async def _read_earlier(self, size: int) -> None:
        end = self._window.start
        chunk = await self._read(max(0, end - size), min(size, end))
        self._window.prepend(chunk.start, chunk.data, keep=self._top[0] if self._top else self._window.end)
        self.redraw()

    async def _go_to(self, offset: int) -> None:
        if (self.only_ending and offset) or not self._window.start <= offset < self._window.end:
            chunk = await self._read(max(0, offset - _PAGE_BYTES // 2))
            self._window = LogWindow.of(chunk.start, chunk.data)
        line = self._window.lines[self._window.index_at(offset)]
        self._top = min(self._moved((line.offset, 0), -self.size.height // 3), self._last_page())
        self._start(self._browse)

    async def _browse(self) -> None:
        """Keeps some lines beyond each edge of the screen."""
        while self._top:
            self._scrolled.clear()
            window, index = self._window, self._window.index_at(self._top[0])
            if window.start and index < _MARGIN_LINES:
                await self._read_earlier(_PAGE_BYTES)
            elif window.end < self.total and len(window.lines) - index < self.size.height + _MARGIN_LINES:
                window.append((await self._read(window.end)).data, keep=self._top[0])
                self.redraw()
            else:
                await self._scrolled.wait()

    # Drawing

    @property
    def _lines(self) -> list[Line]:
        lines = self._window.lines
        return lines if lines[-1].data or len(lines) == 1 else lines[:-1]

    def _wrapped(self, data: bytes, colours: bytes, width: int, sought: str, marked: bool) -> list[Strip]:
        line = Line(0, data, colours)
        text = drawn(line)
        if marked:
            text.stylize("bold underline")
        if sought:
            text.highlight_words([sought], "reverse yellow", case_sensitive=False)
        rows = [text] if line.is_redrawn else wrapped(text, width)  # a progress bar is cut, not wrapped
        return [Strip(row.render(self.app.console)) for row in rows]

    def _rows_of(self, index: int) -> list[Strip]:
        line = self._window.lines[index]
        marked = self.marked is not None and self._window.index_at(self.marked) == index
        return self._wrap(line.data, line.colours, max(8, self.size.width), self.sought, marked)

    def _moved(self, place: Place, count: int) -> Place:
        index, row, last = self._window.index_at(place[0]), place[1] + count, len(self._lines) - 1
        while row < 0 and index > 0:
            index -= 1
            row += len(self._rows_of(index))
        while row >= (height := len(self._rows_of(index))) and index < last:
            index, row = index + 1, row - height
        return self._window.lines[index].offset, max(0, min(row, height - 1))

    def _last_page(self) -> Place:
        lines = self._lines
        return self._moved((lines[-1].offset, len(self._rows_of(len(lines) - 1))), -max(1, self.size.height))

    def _why_empty(self, run: Run) -> bytes:
        if run["queue_reason"]:
            return printable(f"Queued: {run['queue_reason']}.").encode()
        return b"It printed nothing." if self.final else b""

    def render_line(self, y: int) -> Strip:
        if self._rows is None:
            offset, skipped = self._top or self._last_page()
            self._rows = []
            for index in range(self._window.index_at(offset), len(self._lines)):
                self._rows += self._rows_of(index)
                if len(self._rows) >= skipped + self.size.height:
                    break
            del self._rows[:skipped]
            if self._run and not self.total:
                self._rows = self._wrap(self._why_empty(self._run), b"\x1b[2m", self.size.width, "", False)
        row = self._rows[y] if y < len(self._rows) else Strip.blank(0)
        return row.crop_extend(0, self.size.width, Style()).apply_style(self.rich_style)
