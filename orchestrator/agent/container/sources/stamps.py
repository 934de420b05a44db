"""Telling whether a file has changed, without reading it."""

from __future__ import annotations

import os
import time

# File times advance in ticks, so a second write within one tick leaves no trace.
FINE_TICK_NANOSECONDS = 20_000_000
COARSE_TICK_NANOSECONDS = 2_000_000_000


def stamp(path: str) -> int:
    """Equal for two calls only if the file or folder did not change between them; 0 if it is missing."""
    try:
        status = os.stat(path)
    except OSError:
        return 0
    now = time.time_ns()
    tick = FINE_TICK_NANOSECONDS if status.st_ctime_ns % 10**9 else COARSE_TICK_NANOSECONDS
    if abs(now - status.st_ctime_ns) < tick:
        return now
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
