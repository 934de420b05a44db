"""Failures that are shown as one message, without a traceback."""


class TrainerError(Exception):
    """The run cannot go on. The message names the cause and the next step."""

    status = 1


class UsageError(TrainerError):
    """The configuration, or a file that it names, is wrong."""

    status = 2


class Stopped(TrainerError):
    """A signal ended the run after its state was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.status = 128 + signal_number


def first_line(error: BaseException) -> str:
    """What a library's error says, short enough to quote."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]
