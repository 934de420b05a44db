"""The errors found in a log."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import Enum

from orchestrator.diagnosis.finding import Frame
from orchestrator.diagnosis.lines import Line


class Origin(Enum):
    """Who printed an error, which says whether it ended anything."""

    #: The interpreter, the C++ runtime, a launcher or the shell, as a process died.
    PROCESS = "process"
    #: `threading`, as a thread died.
    THREAD = "thread"
    #: The job's own code, having caught it. The job may have gone on or given up.
    LOGGED = "logged"
    #: The interpreter, for a destructor or a clean-up whose failure changes nothing.
    IGNORED = "ignored"


#: Errors that only carry another one, or only report that some other process died.
_WRAPPER = re.compile(
    r"(?:\w*ExceptionGroup|_?RemoteTraceback|ProcessRaisedException|ProcessExitedException|ChildFailedError"
    r"|RayTaskError|TrainingFailedError|WorkerGroupError|CheckpointException|RetryError)\b"
    r"|\w+: (?:Caught \w+ in (?:DataLoader worker|replica|pin memory)|An exception occurred in a subprocess)"
    r"|CalledProcessError: Command '\[?'?[^ ]{0,200}(?:python[\d.]*|torchrun|deepspeed|accelerate)\b"
)


@dataclass
class Error:
    """One exception or, when it has no name, a line that tells of a death."""

    name: str | None
    line: Line
    message_lines: list[str]
    frames: list[Frame] = field(default_factory=list)
    #: The next error of the chain arose while this one was being handled, and did not name it as its cause.
    was_being_handled: bool = False

    @property
    def message(self) -> str:
        return " ".join(" ".join(self.message_lines).split())

    @property
    def text(self) -> str:
        return f"{self.name}: {self.message}" if self.name else self.message

    @property
    def headline(self) -> str:
        first = self.message_lines[0] if self.message_lines else ""
        return f"{self.name}: {first}" if self.name else first

    @property
    def is_wrapper(self) -> bool:
        return bool(_WRAPPER.match(self.headline))


@dataclass
class Incident:
    """Errors that were printed as one: a chain, a group, or a wrapper with what it quotes."""

    origin: Origin
    #: Indexes of its first and last line, among the lines that were parsed.
    start: int
    end: int
    errors: list[Error] = field(default_factory=list)
    #: Other tracebacks were being written into the same lines.
    is_interleaved: bool = False
    #: Set where a line tells the kind by itself.
    kind: str | None = None

    @property
    def is_launcher_summary(self) -> bool:
        """torchrun's last words, which tell again how each rank ended."""
        return self.errors[0].name == "ChildFailedError"
