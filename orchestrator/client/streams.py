"""A byte stream to a command or port in a container."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from orchestrator.client.links import Links
from orchestrator.config.inventory import Target
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.parallel import in_background
from orchestrator.protocol.records import SessionPart, new_id
from orchestrator.protocol.shapes import conform

STDOUT, STDERR = 1, 2
_POLL_SECONDS = 5.0
_WRITE_BYTES = 1 << 20


class Session:
    """Unlike a run, it ends with its connection."""

    def __init__(self, links: Links, target: Target, op: str, **args: Any) -> None:
        self.status: int | None = None
        self.note: str | None = None
        self._links = links
        self._target = target
        self._name = new_id()
        self._closed = threading.Event()
        self._first: Reply | None = self._call(op, **args)
        in_background(self._keep_alive)

    def _call(self, op: str, payload: bytes = b"", **args: Any) -> Reply:
        request = {"place": self._target["place"], "op": op, "args": {"session": self._name, **args}}
        return self._links.call_once(self._target["node"], "container.call", request, payload)

    def _keep_alive(self) -> None:
        """A reader held up by a pager is not polling, but has not left."""
        with contextlib.suppress(OrchestratorError):
            while not self._closed.wait(_POLL_SECONDS):
                self._call("sessions.keep_alive")

    def output(self) -> Iterator[tuple[int, bytes]]:
        """Pieces of STDOUT and STDERR until the end, after which `status` is set."""
        while self.status is None and not self._closed.is_set():
            reply, self._first = self._first or self._call("sessions.read", wait=_POLL_SECONDS), None
            part, offset = conform(reply.result, SessionPart), 0
            for channel, size in (piece for piece in part["layout"] if len(piece) == 2):
                yield STDERR if channel == STDERR else STDOUT, reply.payload[offset : offset + size]
                offset += size
            if part["status"] is not None:
                self.status, self.note = part["status"] if 0 <= part["status"] <= 255 else 255, part["note"]

    def feed(self, read: Callable[[], bytes]) -> None:
        """Sends what `read` returns, in the background, until it returns nothing."""

        def copy() -> None:
            with contextlib.suppress(OrchestratorError, OSError):
                while self.status is None and not self._closed.is_set():
                    data = read()
                    for start in range(0, len(data) or 1, _WRITE_BYTES):
                        if (
                            not self._call("sessions.write", data[start : start + _WRITE_BYTES]).result
                            or not data
                        ):
                            return

        in_background(copy)

    def resize(self, rows: int, columns: int) -> None:
        with contextlib.suppress(OrchestratorError):  # whoever reads the output hears of that
            self._call("sessions.resize", rows=rows, columns=columns)

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            if self.status is None:
                with contextlib.suppress(OrchestratorError):
                    self._call("sessions.close")
