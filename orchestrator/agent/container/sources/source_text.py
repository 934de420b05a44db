"""Source files as bytes, and their lines as text of a bounded size."""

from __future__ import annotations

from orchestrator.protocol.errors import UsageError

MAX_LINE_CHARACTERS = 1000


def read_source(path: str) -> bytes:
    """With the line ends that Python sees. A file that an installer has just removed is empty."""
    try:
        with open(path, "rb", buffering=0) as file:
            source = file.read()
    except (FileNotFoundError, PermissionError):
        return b""
    if b"\r" in source:
        source = source.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return source.removeprefix(b"\xef\xbb\xbf")


def shown(line: bytes) -> str:
    text = line.decode(errors="replace")
    return text if len(text) <= MAX_LINE_CHARACTERS else text[:MAX_LINE_CHARACTERS] + "…"


def require_between(name: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise UsageError(f"The {name} cannot be {value}.", f"Give a number from {low} to {high}.")
