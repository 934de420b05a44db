"""Something derived from each of many files, kept on disk and redone for those that change."""

from __future__ import annotations

import contextlib
import marshal
import os
from typing import Callable

from orchestrator.protocol.files import read_bytes, write_atomically


class FileTable:
    def __init__(self, cache_file: str, derive: Callable[[str], bytes]) -> None:
        self._cache_file = cache_file
        self._derive = derive
        self._stamps: dict[str, int] = {}
        self.entries: dict[str, bytes] = {}

    def update(self, stamps: dict[str, int]) -> bool:
        """Make `entries` describe exactly these files, in this order. True if anything changed."""
        if stamps == self._stamps:
            return False
        if not self._stamps:
            self._load()
        if stamps != self._stamps:
            self.entries = {
                path: self.entries[path] if self._stamps.get(path) == stamp else self._derive(path)
                for path, stamp in stamps.items()
            }
            self._stamps = stamps
            self._save()
        return True

    def _load(self) -> None:
        with contextlib.suppress(OSError, EOFError, ValueError, TypeError):
            self._stamps, self.entries = marshal.loads(read_bytes(self._cache_file))

    def _save(self) -> None:
        # A full disk is just when a diagnosis is wanted, so the search goes on without its cache.
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(self._cache_file), exist_ok=True)
            write_atomically(self._cache_file, marshal.dumps((self._stamps, self.entries)), durable=False)
