"""`exec`: a command in the target's environment, joined to this process for as long as it lasts."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from orchestrator.client.base import Base, RunLike
from orchestrator.client.links import Links
from orchestrator.config import run_options
from orchestrator.config.inventory import Target
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.parallel import in_background
from orchestrator.protocol.records import Record, SessionPart, new_id, place_of
from orchestrator.protocol.shapes import conform

STDOUT, STDERR = 1, 2
_POLL_SECONDS = 5.0
_WRITE_BYTES = 1 << 20
Sink = Callable[[bytes], object]


class Completed(NamedTuple):
    exit_code: int
    stdout: bytes  # empty where a sink took the bytes instead
    stderr: bytes


class Session:
    """A byte stream to a command or port in a container. Unlike a run, it ends with its connection."""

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
        self._call("sessions.resize", rows=rows, columns=columns)

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            if self.status is None:
                with contextlib.suppress(OrchestratorError):
                    self._call("sessions.close")


class Sessions(Base):
    def open_session(
        self,
        command: Sequence[str] = (),
        *,
        target: str | None = None,
        run: RunLike | None = None,
        env: Mapping[str, str] | None = None,
        venv: str | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> Session:
        """Starts a command (or a shell) at home, or in a run's working folder. `terminal` is rows and columns."""
        run_id = None
        if run is None:
            chosen = self._target(target)
        else:
            node, reference = self._locate(run, target)
            record: Record = self._ask_node(node, "runs.record", run=reference, who=self._who).result
            chosen, run_id = Target(node=node, place=place_of(record), groups=[]), record["id"]
        if venv:
            chosen = {**chosen, "place": {**chosen["place"], "venv": venv, "conda": None}}
        argv = run_options.command(command) if command else []
        arguments = {
            "argv": argv,
            "env": dict(env or {}),
            "ambient": self._ambient(chosen["node"]),
            "terminal": terminal,
        }
        return Session(self._links, chosen, "sessions.command", run=run_id, **arguments)

    def exec(
        self,
        command: Sequence[str],
        *,
        target: str | None = None,
        run: RunLike | None = None,
        env: Mapping[str, str] | None = None,
        venv: str | None = None,
        stdin: bytes | Callable[[], bytes] = b"",
        stdout: Sink | None = None,
        stderr: Sink | None = None,
    ) -> Completed:
        """Runs a short command now, with no snapshot, queue or record. It is never sent twice."""
        session = self.open_session(run_options.command(command), target=target, run=run, env=env, venv=venv)
        kept: dict[int, list[bytes]] = {STDOUT: [], STDERR: []}
        sinks = {STDOUT: stdout or kept[STDOUT].append, STDERR: stderr or kept[STDERR].append}
        with contextlib.closing(session):
            session.feed(iter((stdin, b"")).__next__ if isinstance(stdin, bytes) else stdin)
            for channel, data in session.output():
                sinks[channel](data)
        if session.note:
            self.reporter.notice(session.note)
        assert session.status is not None
        return Completed(session.status, b"".join(kept[STDOUT]), b"".join(kept[STDERR]))
