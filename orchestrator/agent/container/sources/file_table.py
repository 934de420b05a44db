"""Something derived from each of many files, kept on disk and redone for those that change."""

from __future__ import annotations

import contextlib
import marshal
import os
import tempfile
from typing import Callable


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
        with (
            contextlib.suppress(OSError, EOFError, ValueError, TypeError),
            open(self._cache_file, "rb") as file,
        ):
            self._stamps, self.entries = marshal.load(file)

    def _save(self) -> None:
        # A full disk is just when a diagnosis is wanted, so the search goes on without its cache.
        with contextlib.suppress(OSError):
            folder = os.path.dirname(self._cache_file)
            os.makedirs(folder, exist_ok=True)
            # Closing removes the draft if the write failed, and finds nothing to remove if it did not.
            with tempfile.NamedTemporaryFile(dir=folder) as draft:
                marshal.dump((self._stamps, self.entries), draft)
                draft.flush()
                os.replace(draft.name, self._cache_file)
