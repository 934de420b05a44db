"""The answering end of a connection."""

from __future__ import annotations

import contextlib
import importlib
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from orchestrator.protocol.errors import OrchestratorError, to_wire
from orchestrator.protocol.frames import Frame, FrameReader, Reply, Stream, encode

HEARTBEAT_SECONDS = 1.5
Handler = Callable[[str, dict[str, Any], bytes], Any]
Function = TypeVar("Function", bound=Callable[..., Any])
_OPERATIONS: set[Callable[..., Any]] = set()


def operation(function: Function) -> Function:
    """Lets the other end call this function as `module.function`."""
    _OPERATIONS.add(function)
    return function


def dispatcher(package: str, agent: object) -> Handler:
    """Serves the operations in a package's modules. Each loads on first use, to keep agents small."""

    def handle(op: str, args: dict[str, Any], payload: bytes) -> Any:
        module, _, name = op.partition(".")
        function = getattr(importlib.import_module(f"{package}.{module}"), name)
        if function not in _OPERATIONS:
            raise OrchestratorError(f"There is no operation {op}.")
        return function(agent, **args, payload=payload) if payload else function(agent, **args)

    return handle


class Server:
    """Answers each request in a thread of its own, and sends heartbeats while it has any."""

    def __init__(self, stream: Stream, handler: Handler) -> None:
        self.last_active = time.monotonic()
        self._stream = stream
        self._handler = handler
        self._write_lock = threading.Lock()
        self._working: set[int] = set()
        self._stirred = threading.Event()
        self._ended = False

    def serve(self) -> None:
        """Returns when the other end goes away."""
        threading.Thread(target=self._beat, daemon=True).start()
        reader = FrameReader(self._stream, self._stir)
        with contextlib.suppress(OSError, EOFError, ValueError, KeyError):
            while True:
                frame = reader.read()
                self._working.add(frame.header["id"])
                threading.Thread(target=self._answer, args=(frame,), daemon=True).start()
        self._ended = True
        self._stirred.set()

    def is_busy(self) -> bool:
        return bool(self._working)

    def _stir(self) -> None:
        self.last_active = time.monotonic()
        self._stirred.set()

    def _answer(self, frame: Frame) -> None:
        call_id = frame.header["id"]
        try:
            value = self._handler(frame.header["op"], frame.header["args"], frame.payload)
            result, payload = value if isinstance(value, Reply) else (value, b"")
            reply = encode({"id": call_id, "result": result}, payload)
        except Exception as error:
            reply = encode({"id": call_id, "error": to_wire(error)})
        self._write(reply)
        self._working.discard(call_id)

    def _beat(self) -> None:
        while not self._ended:
            if not self._working:
                self._stirred.wait()
            self._stirred.clear()
            time.sleep(HEARTBEAT_SECONDS)
            # Bytes still arriving count as work: a large request may take long on a slow line.
            if not self._ended and (self._working or self._stirred.is_set()):
                self.last_active = time.monotonic()
                self._write(encode({}))

    def _write(self, frame: bytes) -> None:
        with self._write_lock, contextlib.suppress(OSError, EOFError, ValueError):
            self._stream.sendall(frame)
