"""Reaches paths beneath one folder without ever passing through a link."""

from __future__ import annotations

import contextlib
import errno
import os

from orchestrator.protocol.copying.items import is_beneath
from orchestrator.protocol.shapes import Malformed


class Blocked(Exception):
    """A link or a file is where a folder would have to be."""


class Beneath:
    def __init__(self, root: str) -> None:
        self._root = root
        self._open: tuple[str, int] | None = None  # neighbours come one after another

    def close(self) -> None:
        if self._open:
            os.close(self._open[1])
        self._open = None

    def parent(self, path: str, *, create: bool) -> tuple[int, str]:
        """A descriptor of the path's folder, good until the next call, and its name in that."""
        if not is_beneath(path):
            raise Malformed(f"The name {path[:200]!r} would leave the folder.", "Nothing was written there.")
        folder, _, name = path.rpartition("/")
        if not self._open or self._open[0] != folder:
            self.close()
            self._open = folder, self._descend(folder, create)
        return self._open[1], name

    def _descend(self, folder: str, create: bool) -> int:
        if create:
            os.makedirs(self._root, exist_ok=True)
        descriptor = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        for name in filter(None, folder.split("/")):
            above = descriptor
            try:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(name, dir_fd=above)
                descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
            except OSError as error:
                if error.errno in (errno.ENOTDIR, errno.ELOOP):
                    raise Blocked from None
                raise
            finally:
                os.close(above)
        return descriptor
