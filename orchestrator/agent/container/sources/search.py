"""The agent's door to source search. The work is done in `worker`, under the environment's Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.agent.container.sources.worker_pool import WorkerPool

Json = dict[str, Any]


class SourceSearch:
    """Safe to call from several threads. `variables` is the job's environment, for its PYTHONPATH."""

    def __init__(self, python: str, cache_dir: str, variables: Mapping[str, str] | None = None) -> None:
        self._workers = WorkerPool(python, cache_dir, variables)

    def grep(
        self,
        pattern: str,
        package: str = "torch",
        *,
        ignore_case: bool = False,
        context: int = 0,
        limit: int = 1000,
    ) -> Json:
        """The lines of the package's .py and .pyi files that match a Python regular expression."""
        return self._workers.ask("grep", package, pattern, ignore_case, context, limit)

    def show(self, file: str, line: int, package: str = "torch", *, context: int = 20) -> Json:
        """The lines around one line. `file` is a path from a traceback, or any unique end of one."""
        return self._workers.ask("show", package, file, line, context)

    def locate(self, message: str, package: str = "torch", *, limit: int = 5) -> Json:
        """The statements that can raise this message, best first, or the libraries that hold its text."""
        return self._workers.ask("locate", package, message, limit)

    def explain(self, message: str, frames: Sequence[Mapping[str, Any]], package: str | None = None) -> Json:
        """Where a traceback's error was raised, and whether its deepest frame only passed it on.

        Frames come outermost first, with `file`, `line`, `function` and, where it is known, `source`.
        """
        return self._workers.ask("explain", package, message, [dict(frame) for frame in frames])

    def package_versions(self) -> dict[str, str]:
        """By normalised name, such as `flash-attn`."""
        return self._workers.ask("package_versions")

    def close(self) -> None:
        """End the idle worker now. It also ends by itself, when unused or when this process exits."""
        self._workers.close()
