"""Errors that keep their type, cause and next step across every hop."""

from __future__ import annotations

import errno


class OrchestratorError(Exception):
    """A failure that a user can act on: `message` names the cause, `hint` the next step."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class UsageError(OrchestratorError):
    """Bad arguments or a bad file."""


class NotFound(OrchestratorError):
    """No run, sweep or file has that name."""


class SnapshotIncomplete(OrchestratorError):
    """The target lacks part of a snapshot."""


class Unreachable(OrchestratorError):
    """A node or container cannot be reached now. This says nothing about its runs."""


class ContainerDown(Unreachable):
    """The node answers, but the container does not."""


class ConnectionLost(Unreachable):
    """The connection ended with a request under way, which may or may not have been carried out."""


_BY_NAME = {
    kind.__name__: kind
    for kind in (UsageError, NotFound, SnapshotIncomplete, Unreachable, ContainerDown, ConnectionLost)
}


def explained(error: Exception) -> OrchestratorError:
    """Any exception as one that a user can read."""
    if isinstance(error, OrchestratorError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        where = f" while writing {error.filename}" if error.filename else ""
        return OrchestratorError(
            f"The disk is full{where}.", "Free some space (`orchestrator gc`), or move `runs_dir`."
        )
    if isinstance(error, OSError) and error.filename:
        return OrchestratorError(
            f"{error.filename}: {error.strerror}.", "Check that path and its permissions."
        )
    return OrchestratorError(
        f"Unexpected {type(error).__name__}: {error}",
        "Try `orchestrator disconnect` and the command again. If it stays, please report it.",
    )


def to_wire(error: Exception) -> list[str]:
    known = explained(error)
    name = next((kind.__name__ for kind in type(known).__mro__ if kind.__name__ in _BY_NAME), "")
    return [name, known.message, known.hint]


def from_wire(fields: list[str]) -> OrchestratorError:
    name, message, hint = (str(field)[:8000] for field in fields)
    return _BY_NAME.get(name, OrchestratorError)(message, hint)
