"""`src grep`, `src show` and `src locate`: the target's installed sources, searched but never imported."""

from __future__ import annotations

from typing import Any, TypedDict

from orchestrator.client.base import Base, RunLike
from orchestrator.config.inventory import with_venv
from orchestrator.protocol.errors import UsageError
from orchestrator.protocol.shapes import conform


class SourceMatch(TypedDict):
    file: str
    line: int
    text: str
    before: list[str]
    after: list[str]


class SourceExcerpt(TypedDict):
    file: str
    path: str
    line: int
    first_line: int
    lines: list[str]


class Statement(TypedDict):
    file: str
    path: str
    line: int
    function: str | None
    source: str


class Guard(TypedDict):
    text: str
    line: int


class Assignment(TypedDict):
    file: str
    line: int
    function: str | None
    text: str


class GuardState(TypedDict):
    """A name that a guard depends on."""

    name: str
    file: str
    line: int
    process_wide: bool
    via: list[str]
    assignments: list[Assignment]


class RaiseSite(Statement):
    end_line: int
    guard: str | None
    guards: list[Guard]
    exception: str | None
    score: float
    state: list[GuardState]


class _Grepped(TypedDict):
    matches: list[SourceMatch]
    truncated: bool


class _Located(TypedDict):
    sites: list[RaiseSite]
    compiled: list[str]
    also_compiled: list[str]


class Sources(Base):
    def _search(
        self, op: str, target: str | None, venv: str | None, run: RunLike | None = None, **query: Any
    ) -> Any:
        chosen = with_venv(self._destination(target, run)[0], venv)
        return self._ask_target(
            chosen, f"sources.{op}", ambient=self._ambient(chosen["node"]), **query
        ).result

    def src_grep(
        self,
        pattern: str,
        *,
        package: str = "torch",
        ignore_case: bool = False,
        context: int = 0,
        limit: int = 1000,
        target: str | None = None,
        venv: str | None = None,
        run: RunLike | None = None,
    ) -> list[SourceMatch]:
        """The package's lines that match a regular expression. With `run`, in that run's environment."""
        query = {
            "pattern": pattern,
            "package": package,
            "ignore_case": ignore_case,
            "context": context,
            "limit": limit,
        }
        found = conform(self._search("grep", target, venv, run, **query), _Grepped)
        if found["truncated"]:
            self.reporter.notice(
                f"Only the first {len(found['matches']):,} matches are shown; --limit raises that."
            )
        return found["matches"]

    def src_show(
        self,
        location: str,
        *,
        package: str = "torch",
        context: int = 20,
        target: str | None = None,
        venv: str | None = None,
        run: RunLike | None = None,
    ) -> SourceExcerpt:
        """The lines around `FILE:LINE`. FILE is a path from a traceback, or any unique end of one."""
        file, _, line = location.strip().rstrip(":").rpartition(":")
        if not (file and line.isascii() and line.isdigit()):
            raise UsageError(f"{location!r} is not FILE:LINE.", "For example: _dynamo/eval_frame.py:990")
        query = {"file": file, "line": int(line[:12]), "package": package, "context": context}
        return conform(self._search("show", target, venv, run, **query), SourceExcerpt)

    def src_locate(
        self,
        message: str,
        *,
        package: str = "torch",
        limit: int = 5,
        target: str | None = None,
        venv: str | None = None,
    ) -> list[RaiseSite]:
        """The `raise`, `assert` or `torch._check` behind a message as it was printed, best first."""
        found = conform(
            self._search("locate", target, venv, message=message, package=package, limit=limit), _Located
        )
        if found["compiled"]:
            self.reporter.notice(
                f"That text lives only in a compiled library: {', '.join(found['compiled'])}."
            )
        elif found["also_compiled"]:
            self.reporter.notice(
                f"{', '.join(found['also_compiled'])} holds that text too, and may be what raised it."
            )
        elif not found["sites"]:
            self.reporter.notice(f"Nothing in {package} raises that. Try another --package, or `src grep`.")
        return found["sites"]
