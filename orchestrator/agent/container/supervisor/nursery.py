"""Forks a detached process for each line of stdin. It has no threads, so forking is safe and quick."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from collections.abc import Callable

from orchestrator.agent.container import workspace
from orchestrator.agent.container.supervisor import pair


def _make_spare(runs_dir: str, project: str, snapshot: str) -> None:
    os.nice(19)
    time.sleep(0.2)  # the job that just started goes first
    workspace.make_spare(runs_dir, project, snapshot)


_TASKS: dict[str, Callable[..., None]] = {"supervise": pair.supervise, "make-spare": _make_spare}


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin.buffer:
        if os.fork() == 0:
            try:
                os.setsid()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                task, arguments = json.loads(line)
                _TASKS[task](**arguments)
            finally:
                os._exit(0)
