"""How the client speaks to whoever is using it."""

from __future__ import annotations


class Reporter:
    """Silent, and unable to ask. The command line has one that uses the terminal."""

    def notice(self, text: str) -> None:
        """A remark of the orchestrator's own."""

    def progress(self, label: str, done: int, total: int) -> None:
        """Long work has come this far, in bytes."""

    def progress_ended(self) -> None:
        """The long work is over."""

    def ask(self, question: str, secret: bool) -> str | None:
        """A question about a host key, passphrase or password. None means that nobody can answer."""
        return None
