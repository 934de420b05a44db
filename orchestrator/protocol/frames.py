"""The wire format of every hop: two lengths, a JSON header, then optional bytes."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from orchestrator.protocol.errors import UsageError

MAX_HEADER_BYTES = 16 << 20
MAX_PAYLOAD_BYTES = 32 << 20
_LENGTHS = struct.Struct("!II")
_READ_BYTES = 1 << 20


class Stream(Protocol):
    """What sockets, SSH channels and our pipes have in common."""

    def recv(self, size: int, /) -> bytes: ...
    def sendall(self, data: bytes, /) -> None: ...
    def close(self) -> None: ...


class Frame(NamedTuple):
    header: dict[str, Any]
    payload: bytes = b""


class Reply(NamedTuple):
    result: Any
    payload: bytes = b""


def encode(header: dict[str, Any], payload: bytes = b"") -> bytes:
    text = json.dumps(header, separators=(",", ":")).encode()
    if len(text) > MAX_HEADER_BYTES or len(payload) > MAX_PAYLOAD_BYTES:
        raise UsageError(
            f"A message of {(len(text) + len(payload)) >> 20} MiB is over the limit.", "Ask for less at once."
        )
    return b"".join((_LENGTHS.pack(len(text), len(payload)), text, payload))


class FrameReader:
    """Reads frames, and calls `on_bytes` whenever any part of one arrives."""

    def __init__(self, stream: Stream, on_bytes: Callable[[], None] = lambda: None) -> None:
        self._stream = stream
        self._on_bytes = on_bytes

    def read(self) -> Frame:
        """The next frame. Raises EOFError at the stream's end and ValueError for anything malformed."""
        header_size, payload_size = _LENGTHS.unpack(self._exactly(_LENGTHS.size))
        if header_size > MAX_HEADER_BYTES or payload_size > MAX_PAYLOAD_BYTES:
            raise ValueError("an oversized message")
        try:
            header = json.loads(self._exactly(header_size))
        except RecursionError:
            raise ValueError("a message nested too deeply") from None
        if not isinstance(header, dict):
            raise ValueError("a message that is not an object")
        return Frame(header, self._exactly(payload_size))

    def _exactly(self, size: int) -> bytes:
        parts = []
        while size:
            part = self._stream.recv(min(size, _READ_BYTES))
            if not part:
                raise EOFError
            self._on_bytes()
            parts.append(part)
            size -= len(part)
        return b"".join(parts)
