"""What a diagnosis says. `dataclasses.asdict` of a finding is ready for JSON."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Evidence:
    """One line of the log: its number (from 1), the byte offset at which it starts, and its text."""

    line: int
    offset: int
    text: str


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str
    source: str | None = None


@dataclass(frozen=True)
class Finding:
    """Every text is bounded, is one line, and holds no control character."""

    kind: str
    exception: str | None = None
    message: str | None = None
    explanation: str = ""
    advice: str = ""
    #: Equal for the same failure in different runs; None when nothing failed.
    fingerprint: str | None = None
    evidence: list[Evidence] = field(default_factory=list)
    #: The root cause's stack, outermost first.
    frames: list[Frame] = field(default_factory=list)
    repeats: str | None = None
    rank: int | None = None
    consequences: list[str] = field(default_factory=list)
