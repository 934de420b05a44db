"""Make a job's output fit to be shown."""

from __future__ import annotations

import re

_ESCAPE_SEQUENCE = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\x07\x1b]{0,512}(?:\x07|\x1b\\)|\([A-B0])"
    # syslog and some log collectors spell the escape character out.
    r"|(?:#033|\\x1b|\\u001b|\^\[)\[[0-9;]{0,32}m"
)


def without_colours(text: str) -> str:
    return _ESCAPE_SEQUENCE.sub("", text)


def one_line(text: str, limit: int) -> str:
    """At most `limit` printable characters, with each run of white space as one blank."""
    printable = "".join(char if char.isprintable() else " " for char in text[: limit * 4])
    joined = " ".join(printable.split())
    return joined if len(joined) <= limit else joined[: limit - 3] + "..."
