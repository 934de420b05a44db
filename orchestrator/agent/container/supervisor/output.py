"""Carries a job's output from its pipe into the log."""

from __future__ import annotations

import errno
import os
import select
import sys

from orchestrator.protocol.shipping import widen

_CHUNK_BYTES = 1 << 20


class Output:
    """A pipe, because with the log itself as stdout, `echo > /dev/stderr` would truncate it."""

    def __init__(self, log: str) -> None:
        self.source, self.job_end = os.pipe()
        widen(self.source)
        self.blocked = False  # the disk is full; the job waits rather than lose its words
        self._log = os.open(log, os.O_WRONLY)
        self._held = b""
        self._can_splice = True

    def waiting(self) -> bool:
        return bool(self._held or select.select([self.source], [], [], 0)[0])

    def move(self) -> None:
        """Moves what is waiting. The twins share the log's offset, so either can carry on."""
        try:
            if self.waiting() and not self._splice():
                self._held = self._held or os.read(self.source, _CHUNK_BYTES)
                while self._held:
                    self._held = self._held[os.write(self._log, self._held) :]
            self.blocked = False
        except OSError:
            self.blocked = True

    def drain(self) -> None:
        for _ in range(64):  # bounded, in case a process that we cannot see still writes
            self.move()
            if self.blocked or not self.waiting():
                return

    def _splice(self) -> bool:
        """In one system call where there is one, so that no byte is ever only in our memory."""
        if sys.platform == "linux" and sys.version_info >= (3, 10) and self._can_splice:
            try:
                os.splice(self.source, self._log, _CHUNK_BYTES)
                return True
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOSYS):
                    raise
                self._can_splice = False
        return False
