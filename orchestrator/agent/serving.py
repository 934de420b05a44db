"""Serves an agent's operations on stdin and stdout."""

from __future__ import annotations

import os
import threading
import time
from typing import IO

from orchestrator.protocol.server import Server, dispatcher
from orchestrator.protocol.shipping import PipeStream, widen

# Longer than a link stays idle: it only ends agents whose laptop vanished without a word.
ABANDONED_SECONDS = 3600.0


def _take(descriptor: int, mode: str) -> IO[bytes]:
    """Moves a standard stream out of the way, so that no child or stray print can touch the protocol."""
    moved = os.dup(descriptor)
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, descriptor)
    os.close(null)
    widen(moved)
    return open(moved, mode, buffering=0)


def serve_stdio(package: str, agent: object) -> None:
    server = Server(PipeStream(_take(0, "rb"), _take(1, "wb")), dispatcher(package, agent))
    thread = threading.Thread(target=server.serve, daemon=True)
    thread.start()
    while thread.is_alive() and (idle := time.monotonic() - server.last_active) < ABANDONED_SECONDS:
        thread.join(ABANDONED_SECONDS - idle)
