"""The container agent: serves snapshots, run folders, logs and sources for as long as its pipe is open."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import threading
from typing import TYPE_CHECKING, Any

from orchestrator.agent import main as roles
from orchestrator.agent.container import environment
from orchestrator.agent.container.folder import RunFolder
from orchestrator.agent.container.store import Store
from orchestrator.agent.serving import serve_stdio
from orchestrator.protocol.records import Place

if TYPE_CHECKING:
    from orchestrator.agent.container.sessions import Session
    from orchestrator.agent.container.sources.search import SourceSearch


class ContainerAgent:
    def __init__(self, home: str) -> None:
        self.home = home
        self.sessions: dict[str, Session] = {}
        self._lock = threading.Lock()
        self._searches: dict[str, SourceSearch] = {}
        self._nursery: subprocess.Popen[bytes] | None = None

    def runs_dir(self, place: Place) -> str:
        return environment.from_home(place["runs_dir"] or f"{self.home}/runs")

    def store(self, place: Place) -> Store:
        return Store(self.runs_dir(place))

    def folder(self, place: Place, run: str) -> RunFolder:
        return RunFolder(self.runs_dir(place), run)

    def sources(self, place: Place, ambient: dict[str, str] | None) -> SourceSearch:
        from orchestrator.agent.container.sources.search import SourceSearch

        variables = environment.variables(place, ambient)
        python = environment.python_of(place, variables)
        key = f"{python}:{variables.get('PYTHONPATH')}"
        with self._lock:
            if key not in self._searches:
                self._searches[key] = SourceSearch(python, os.path.join(self.home, "sources"), variables)
            return self._searches[key]

    def warm_up(self) -> subprocess.Popen[bytes]:
        """The process that forks supervisors, so that a launch does not wait for Python to start."""
        with self._lock:
            if self._nursery is None or self._nursery.poll() is not None:
                self._nursery = subprocess.Popen(
                    roles.command("supervisor"),
                    stdin=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    start_new_session=True,
                )
            return self._nursery

    def fork(self, task: str, **arguments: Any) -> None:
        pipe = self.warm_up().stdin
        assert pipe
        with self._lock:
            pipe.write(json.dumps([task, arguments]).encode() + b"\n")
            pipe.flush()


def main(home: str) -> None:
    os.chdir("/")
    agent = ContainerAgent(home)
    serve_stdio("orchestrator.agent.container.ops", agent)
    for session in list(agent.sessions.values()):
        with contextlib.suppress(OSError):
            session.close()
