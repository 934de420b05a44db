"""Waits for files to change: by inotify on Linux, and by looking again elsewhere."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
WRITTEN, CLOSED, APPEARED = 0x2, 0x8, 0x180
Watch = tuple[str, int]
_ADD_TO_MASK = 0x20000000
_EVENT = struct.Struct("iIII")
_POLL_SECONDS = 0.03
_RECHECK_SECONDS = 5.0


class _Inotify:
    """One instance for the whole process: they are rationed, and closing one takes milliseconds."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._descriptor = self._libc.inotify_init1(os.O_CLOEXEC) if sys.platform == "linux" else -1
        self._lock = threading.Lock()
        self._waiters: dict[int, list[threading.Event]] = {}
        if self._descriptor >= 0:
            threading.Thread(target=self._deliver, daemon=True).start()

    def add(self, watch: Watch, event: threading.Event, cleanup: contextlib.ExitStack) -> bool:
        if self._descriptor < 0:
            return False
        with self._lock:
            number = self._libc.inotify_add_watch(
                self._descriptor, os.fsencode(watch[0]), watch[1] | _ADD_TO_MASK
            )
            if number < 0:
                return False
            self._waiters.setdefault(number, []).append(event)
        cleanup.callback(self._remove, number, event)
        return True

    def _remove(self, number: int, event: threading.Event) -> None:
        with self._lock:
            self._waiters[number].remove(event)
            if not self._waiters[number]:
                del self._waiters[number]
                self._libc.inotify_rm_watch(self._descriptor, number)

    def _deliver(self) -> None:
        while True:
            data, offset = os.read(self._descriptor, 65536), 0
            with self._lock:
                while offset < len(data):
                    number, _, _, name_size = _EVENT.unpack_from(data, offset)
                    offset += _EVENT.size + name_size
                    for event in self._waiters.get(number, ()):
                        event.set()


_inotify = functools.cache(_Inotify)


def wait_until(
    probe: Callable[[], T],
    done: Callable[[T], object],
    watches: Iterable[Watch],
    timeout: float,
    stirred: threading.Event | None = None,
) -> T:
    """Probes whenever a watched file changes, until the result is `done` or time is up. Returns the last."""
    deadline = time.monotonic() + timeout
    value = probe()
    if done(value) or timeout <= 0:
        return value
    stirred, unwatched, woken = stirred or threading.Event(), list(watches), False
    with contextlib.ExitStack() as cleanup:
        while True:
            unwatched = [watch for watch in unwatched if not _inotify().add(watch, stirred, cleanup)]
            stirred.clear()
            value = probe()
            left = deadline - time.monotonic()
            if done(value) or left <= 0:
                return value
            # The kernel reports a close just before it drops the file's lock, so look again soon after.
            woken = stirred.wait(min(left, _POLL_SECONDS if unwatched or woken else _RECHECK_SECONDS))
