"""The asking end of a connection. Many threads may have requests under way at once."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from orchestrator.protocol.errors import ConnectionLost, OrchestratorError, Unreachable, from_wire
from orchestrator.protocol.frames import FrameReader, Reply, Stream, encode

# A busy server sends heartbeats, so this much silence means that it is gone. SSH would not notice.
SILENCE_SECONDS = 8.0


class Call:
    """A request under way."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._sent = time.monotonic()
        self._done = threading.Event()
        self._outcome: Reply | OrchestratorError = Reply(None)

    def finish(self, outcome: Reply | OrchestratorError) -> None:
        self._outcome = outcome
        self._done.set()

    def reply(self, timeout: float | None = None) -> Reply:
        while not self._done.wait(0.5):
            now = time.monotonic()
            if now - max(self._sent, self._peer.last_heard) > self._peer.silence:
                self._peer.close(f"it has been silent for {self._peer.silence:.0f} s")
            elif timeout is not None and now - self._sent > timeout:
                self._peer.close(f"it gave no answer in {timeout:.0f} s")
        if isinstance(self._outcome, OrchestratorError):
            raise self._outcome
        return self._outcome


class Peer:
    def __init__(
        self,
        stream: Stream,
        name: str,
        *,
        lost: type[Unreachable] = ConnectionLost,
        silence: float = SILENCE_SECONDS,
        on_close: Callable[[], None] = lambda: None,
    ) -> None:
        self.last_heard = time.monotonic()
        self.silence = silence
        self._stream = stream
        self._name = name
        self._lost = lost
        self._on_close = on_close
        self._ids = itertools.count(1)
        self._calls: dict[int, Call] = {}
        self._lock = threading.Lock()
        self._closed_because: str | None = None
        # Writes have their own thread, so that a peer which stops reading blocks no caller.
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def closed(self) -> bool:
        return self._closed_because is not None

    def send(self, op: str, args: dict[str, Any], payload: bytes = b"") -> Call:
        call, call_id = Call(self), next(self._ids)
        frame = encode({"id": call_id, "op": op, "args": args}, payload)
        with self._lock:
            if self.closed:
                raise self._failure()
            self._calls[call_id] = call
        self._outbox.put(frame)
        return call

    def call(
        self, op: str, args: dict[str, Any], payload: bytes = b"", timeout: float | None = None
    ) -> Reply:
        return self.send(op, args, payload).reply(timeout)

    def close(self, reason: str = "it was closed") -> None:
        with self._lock:
            if self.closed:
                return
            self._closed_because = reason
            calls, self._calls = self._calls, {}
        self._outbox.put(None)
        with contextlib.suppress(OSError, EOFError):  # closing a channel writes to a line that may be dead
            self._stream.close()
        for call in calls.values():
            call.finish(self._failure())
        self._on_close()

    def _failure(self) -> Unreachable:
        return self._lost(
            f"Lost the connection to {self._name}: {self._closed_because}.",
            "Runs there are not affected by this. Try again when it is reachable.",
        )

    def _heard(self) -> None:
        self.last_heard = time.monotonic()

    def _write(self) -> None:
        try:
            while (frame := self._outbox.get()) is not None:
                self._stream.sendall(frame)
        except (OSError, EOFError, ValueError):
            self.close("it ended")

    def _read(self) -> None:
        reader = FrameReader(self._stream, self._heard)
        try:
            while True:
                header, payload = reader.read()
                outcome = (
                    from_wire(header["error"]) if "error" in header else Reply(header.get("result"), payload)
                )
                with self._lock:
                    call = self._calls.pop(header.get("id", 0), None)
                if call:
                    call.finish(outcome)
        except (OSError, EOFError):
            self.close("it ended")
        except (ValueError, TypeError):
            self.close("it sent a malformed message")
