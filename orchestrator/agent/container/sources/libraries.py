"""Messages that live in compiled libraries."""

from __future__ import annotations

import functools
import os
import re
import struct
import sys
import sysconfig
from collections.abc import Iterator
from typing import BinaryIO

CHUNK_BYTES = 4 << 20
ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
ONLY_PRINTABLE = bytes(
    byte if 32 <= byte < 127 else ord(" " if byte in b"\t\n" else "\0") for byte in range(256)
)
THREE_WORDS = re.compile(rb" [A-Za-z][a-z]+[,:]? [^\0]*")
MAX_WORDS = 60
MIN_PHRASE_WORDS = 3
MIN_LONGEST_PHRASE = 14
# A phrase this long is evidence whatever else the message holds.
TELLING_PHRASE = 45


def prose_in_library(path: str) -> bytes:
    """Its strings of three words or more, one to a line."""
    strings = set()
    try:
        with open(path, "rb") as library:
            for chunk in _constant_data(library):
                text = chunk.translate(ONLY_PRINTABLE)
                for match in THREE_WORDS.finditer(text):
                    strings.add(
                        b" ".join(text[text.rfind(b"\0", 0, match.start()) + 1 : match.end()].split())
                    )
    except (OSError, struct.error, IndexError):
        return b""
    return b"\n".join(strings)


@functools.cache
def interpreter_prose() -> dict[str, bytes]:
    shared_library = "{}/{}".format(*sysconfig.get_config_vars("LIBDIR", "INSTSONAME"))
    is_shared = sysconfig.get_config_var("Py_ENABLE_SHARED") and os.path.exists(shared_library)
    path = shared_library if is_shared else os.path.realpath(sys.executable)
    return {path: prose_in_library(path)}


def _constant_data(library: BinaryIO) -> Iterator[bytes]:
    offset, size = _rodata_section(library) or (0, library.seek(0, 2))
    for start in range(offset, offset + size, CHUNK_BYTES):
        library.seek(start)
        # The overlap keeps a string at the seam whole.
        yield library.read(min(CHUNK_BYTES + 2000, offset + size - start))


def _rodata_section(library: BinaryIO) -> tuple[int, int] | None:
    """Offset and size. It is a small part of a library that also holds code and GPU kernels."""
    header = library.read(64)
    if not header.startswith(ELF_64_LITTLE_ENDIAN):
        return None
    table_offset, entry_size, count, names_index = struct.unpack_from("<Q10xHHH", header, 40)
    library.seek(table_offset)
    table = library.read(entry_size * count)
    sections = [struct.unpack_from("<I20xQQ", table, entry_size * number) for number in range(count)]
    library.seek(sections[names_index][1])
    names = library.read(sections[names_index][2])
    return next(
        ((offset, size) for name, offset, size in sections if names.startswith(b".rodata\0", name)), None
    )


def libraries_holding(message: str, prose_by_library: dict[str, bytes], least_share: float) -> list[str]:
    """Best first. C++ builds a message from phrases and values, so the phrases are looked for."""
    words = message.encode(errors="replace").split()[:MAX_WORDS]
    length = len(b" ".join(words))
    evidence = {}
    for path, prose in prose_by_library.items():
        phrases = list(_phrase_lengths(words, prose))
        longest = max(phrases, default=0)
        share = sum(phrases) / length
        if share >= least_share and (
            longest >= TELLING_PHRASE or (longest >= MIN_LONGEST_PHRASE and share >= 0.45)
        ):
            evidence[path] = sum(phrase**2 for phrase in phrases)
    best = max(evidence.values(), default=0)
    return sorted(
        (path for path in evidence if evidence[path] >= 0.7 * best), key=lambda path: -evidence[path]
    )


def _phrase_lengths(words: list[bytes], prose: bytes) -> Iterator[int]:
    start = 0
    while start + MIN_PHRASE_WORDS <= len(words):
        end, at = start + MIN_PHRASE_WORDS, 0
        while end <= len(words) and (at := prose.find(b" ".join(words[start:end]), at)) >= 0:
            end += 1
        if end > start + MIN_PHRASE_WORDS:
            yield len(b" ".join(words[start : end - 1]))
            start = end - 1
        else:
            start += 1
