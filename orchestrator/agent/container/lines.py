"""Reads parts of a file that may be huge and still growing."""

from __future__ import annotations

from orchestrator.protocol.files import size_of

_BLOCK_BYTES = 1 << 18


def read_at(path: str, offset: int, size: int) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)
    except FileNotFoundError:
        return b""


def whole_lines(path: str, offset: int, size: int, *, final: bool) -> bytes:
    """Up to `size` bytes, less an unfinished last line, unless the file is `final` or the line fills them."""
    data = read_at(path, offset, size)
    if len(data) < size and final:
        return data
    end = data.rfind(b"\n") + 1
    if len(data) == size:
        end = end or data.rfind(b"\r") + 1 or size
    return data[:end]


def last_lines(path: str, size: int) -> bytes:
    """The lines that begin within the last `size` bytes."""
    start = max(0, size_of(path) - size)
    data = read_at(path, start, size)
    if start:
        data = data[data.find(b"\n") + 1 or data.find(b"\r") + 1 :]
    return data


def start_of_last(path: str, count: int) -> int:
    """The offset at which the last `count` lines begin."""
    end = size_of(path)
    if count == 0:
        return end
    end -= 1  # the last line's own break does not count
    while end > 0:
        start = max(0, end - _BLOCK_BYTES)
        block = read_at(path, start, end - start)
        breaks = block.count(b"\n")
        if breaks >= count:
            return start + len(block.rsplit(b"\n", count)[0]) + 1
        count, end = count - breaks, start
    return 0


def count_lines(path: str, end: int) -> int:
    blocks = (read_at(path, start, min(_BLOCK_BYTES, end - start)) for start in range(0, end, _BLOCK_BYTES))
    return sum(block.count(b"\n") for block in blocks)
