"""The code that travels to the far side."""

from __future__ import annotations

import functools
import io
import os
from collections.abc import Iterator

from orchestrator.protocol.files import read_bytes
from orchestrator.protocol.trees import digest

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_TRAVELLING = ("agent", "diagnosis", "protocol")


def _sources(*folders: str) -> Iterator[os.DirEntry[str]]:
    for folder in folders:
        for entry in sorted(os.scandir(os.path.join(PACKAGE, folder)), key=lambda entry: entry.name):
            if entry.name.endswith(".py"):
                yield entry
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path)


@functools.cache
def stamp() -> str:
    """Changes with any upgrade or edit, and is cheap enough for every command."""
    files = [
        (entry.path, entry.stat().st_mtime_ns) for entry in _sources(*_TRAVELLING, "transport", "config")
    ]
    return digest(repr(files).encode())


class Agents:
    """The sources are read once, so that an upgrade during a login cannot part them from their version."""

    def __init__(self) -> None:
        self._files = {"orchestrator/__init__.py": b""}
        for entry in _sources(*_TRAVELLING):
            self._files[f"orchestrator{entry.path.removeprefix(PACKAGE)}"] = read_bytes(entry.path)
        # The same for the same sources, so that colleagues on one version share one copy.
        hashes = {name: digest(data) for name, data in self._files.items()}
        self.version = digest(repr(hashes).encode())[:16]

    def archive(self) -> bytes:
        import zipfile

        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as packed:
            for name, data in self._files.items():
                packed.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 1)
        return buffer.getvalue()
