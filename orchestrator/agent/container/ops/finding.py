"""Finding text in a log of any size, by byte offset."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from orchestrator.agent.container.lines import read_at
from orchestrator.protocol.files import size_of
from orchestrator.protocol.records import Place
from orchestrator.protocol.server import operation

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent

_BLOCK_BYTES = 1 << 20
_SECONDS = 0.3


@operation
def in_log(
    agent: ContainerAgent, place: Place, run: str, text: str, offset: int, backwards: bool
) -> dict[str, int | None]:
    """The nearest match that starts at or after `offset`, or before it; else where to go on, if anywhere."""
    log, needle = agent.folder(place, run).log, text.encode().lower()
    size, deadline = size_of(log), time.monotonic() + _SECONDS
    while (offset > 0) if backwards else (offset < size):
        start, end = (max(0, offset - _BLOCK_BYTES), offset) if backwards else (offset, offset + _BLOCK_BYTES)
        block = read_at(log, start, end - start + len(needle) - 1).lower()
        if (at := block.rfind(needle) if backwards else block.find(needle)) >= 0:
            return {"found": start + at, "resume": None}
        offset = start if backwards else end
        if time.monotonic() > deadline:
            return {"found": None, "resume": offset}
    return {"found": None, "resume": None}
