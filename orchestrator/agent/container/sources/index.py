"""A package's files and the tables that make searching them quick. Each query checks every file's stamp."""

from __future__ import annotations

import os
import re
import string
import zlib
from collections.abc import Iterator
from typing import Callable

from orchestrator.agent.container.sources.environment import Module, require_package
from orchestrator.agent.container.sources.file_table import FileTable
from orchestrator.agent.container.sources.libraries import prose_in_library
from orchestrator.agent.container.sources.literals import LiteralIndex, literals_in_file
from orchestrator.agent.container.sources.source_text import read_source
from orchestrator.agent.container.sources.stamps import stamp

# Raise this when what a table holds changes.
CACHE_FORMAT = 1
SOURCE_SUFFIXES = (".py", ".pyi")
LIBRARY_NAME = re.compile(r"\.(so(\.\d+)*|dylib)$")
WORD_BYTES = (string.ascii_letters + string.digits + "_").encode()
ONLY_WORDS = bytes(byte if byte in WORD_BYTES else ord(" ") for byte in range(256)).lower()


def _words_in_file(path: str) -> bytes:
    return b" ".join(set(read_source(path).translate(ONLY_WORDS).split()))


class PackageIndex:
    def __init__(self, package: Module, cache_dir: str) -> None:
        self.package = package
        self.root = package.root
        self.sources: dict[str, int] = {}
        self._libraries: dict[str, int] = {}
        self._listings: dict[str, tuple[int, list[str], list[str]]] = {}
        self._literal_index: LiteralIndex | None = None
        key = f"{package.name}-{zlib.crc32(ascii(package).encode()):08x}"

        def table(kind: str, derive: Callable[[str], bytes]) -> FileTable:
            return FileTable(os.path.join(cache_dir, f"{key}.{kind}.{CACHE_FORMAT}"), derive)

        self._words = table("words", _words_in_file)
        self._literals = table("literals", literals_in_file)
        self._library_prose = table("libraries", prose_in_library)

    def refresh(self) -> None:
        paths = [path for folder in self.package.folders for path in self._walk(folder)]
        if not self.package.folders and self.package.file:
            paths.append(self.package.file)
        self.sources = {path: stamp(path) for path in paths if path.endswith(SOURCE_SUFFIXES)}
        self._libraries = {path: stamp(path) for path in paths if path not in self.sources}

    def short_name(self, path: str) -> str:
        return path[len(self.root) + 1 :] if path.startswith(f"{self.root}/") else path

    def files_that_may_hold(self, *texts: bytes) -> list[str]:
        """A superset of the source files that hold all of these texts, in any case."""
        self._words.update(self.sources)
        vocabularies = self._words.entries
        paths = list(self.sources)
        for word in sorted(set(b" ".join(texts).translate(ONLY_WORDS).split()), key=len, reverse=True):
            paths = [path for path in paths if word in vocabularies[path]]
        return paths

    def literals(self) -> LiteralIndex:
        if self._literals.update(self.sources) or self._literal_index is None:
            self._literal_index = None  # Never two in memory.
            self._literal_index = LiteralIndex(self._literals.entries)
        return self._literal_index

    def library_prose(self) -> dict[str, bytes]:
        self._library_prose.update(self._libraries)
        return self._library_prose.entries

    def _walk(self, folder: str) -> Iterator[str]:
        current = stamp(folder)
        listing = self._listings.get(folder)
        if listing is None or listing[0] != current:
            listing = self._listings[folder] = (current, *_list_folder(folder))
        yield from listing[1]
        for subfolder in listing[2]:
            yield from self._walk(subfolder)


def _list_folder(folder: str) -> tuple[list[str], list[str]]:
    """Its sources and libraries, and its subfolders. Links to folders could loop, so they are left out."""
    files, folders = [], []
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return [], []
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            if entry.name != "__pycache__" and not entry.name.startswith("."):
                folders.append(entry.path)
        elif (entry.name.endswith(SOURCE_SUFFIXES) or LIBRARY_NAME.search(entry.name)) and entry.is_file():
            files.append(entry.path)
    return files, folders


class Indexes:
    """The packages that this worker has been asked about."""

    def __init__(self, cache_dir: str) -> None:
        self._cache_dir = cache_dir
        self._by_package: dict[Module, PackageIndex] = {}

    def of(self, package_name: str) -> PackageIndex:
        package = require_package(package_name)
        if package not in self._by_package:
            self._by_package[package] = PackageIndex(package, self._cache_dir)
        index = self._by_package[package]
        index.refresh()
        return index
