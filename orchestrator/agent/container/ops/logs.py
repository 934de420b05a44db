"""Reading a log by byte offset, which is all that resuming and back-pressure need."""

from __future__ import annotations

import re
import time
from typing import TYPE_CHECKING

from orchestrator.agent.container import lines
from orchestrator.agent.container.folder import is_final
from orchestrator.agent.container.ops.runs import sighting
from orchestrator.agent.watcher import WRITTEN, wait_until
from orchestrator.protocol.files import size_of
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.records import LogPart, Place, Sighting, Status
from orchestrator.protocol.server import operation

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent

_SEARCH_BYTES = 4 << 20
_SEARCH_SECONDS = 0.5


@operation
def read(
    agent: ContainerAgent,
    place: Place,
    run: str,
    seen: Status | None,
    offset: int,
    size: int,
    wait: float = 0,
    linger: float = 0,
    tail: int | None = None,
    grep: str | None = None,
    known_size: int = 0,
) -> Reply:
    """Bytes from `offset`, or from the last `tail` lines.

    Waits for more than `known_size`, or for a new status.
    """
    folder = agent.folder(place, run)
    if tail is not None:
        offset = lines.start_of_last(folder.log, tail)

    def look() -> tuple[Status | None, int]:
        return folder.look(), size_of(folder.log)  # in this order, a final status comes with the final size

    def is_news(found: tuple[Status | None, int]) -> bool:
        status, total = found
        return status != seen or is_final(status) or (size > 0 and total > max(offset, known_size))

    watches = [*folder.status_watches(), (folder.log, WRITTEN)] if size else folder.status_watches()
    status, total = wait_until(look, is_news, watches, wait)
    if linger and total > offset and not is_final(status):
        status = wait_until(folder.look, is_final, folder.status_watches(), linger)
        total = size_of(folder.log)
    if grep is None:
        data = lines.read_at(folder.log, offset, max(0, min(size, total - offset)))
        end = offset + len(data)
    else:
        data, end = _search(folder.log, offset, re.compile(grep), final=is_final(status) or not wait)
    found = sighting(folder, status) if status != seen else Sighting(status=status, latest={})
    return Reply(LogPart(sighting=found, start=offset, end=end, total=max(total, end)), data)


def _search(path: str, offset: int, pattern: re.Pattern[str], *, final: bool) -> tuple[bytes, int]:
    matches, size, deadline = [], 0, time.monotonic() + _SEARCH_SECONDS
    # A whole block can be ruled out in one pass, unless the pattern looks at where a line starts or ends.
    anywhere = not re.search(r"[$^]|\\[AZz]|\(\?<?!", pattern.pattern)
    while size < _SEARCH_BYTES and time.monotonic() < deadline:
        block = lines.whole_lines(path, offset, 1 << 20, final=final)
        if not block:
            break
        offset += len(block)
        text = block.decode(errors="surrogateescape")
        if not anywhere or pattern.search(text):
            found = [
                line
                for line in text.removesuffix("\n").split("\n")
                if pattern.search(line.removesuffix("\r"))
            ]
            matches.append("".join(line + "\n" for line in found).encode(errors="surrogateescape"))
            size += len(matches[-1])
    return b"".join(matches), offset


@operation
def ending(agent: ContainerAgent, place: Place, run: str, size: int) -> Reply:
    return Reply(None, lines.last_lines(agent.folder(place, run).log, size))
