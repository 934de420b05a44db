"""Child processes that answer source queries.

A child, because only the environment's own Python knows its import paths and its syntax, and because a
regular expression or a parse would hold the agent's GIL and swell its memory.
"""

from __future__ import annotations

import json
import os
import socket
import subprocess
import threading
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from orchestrator.protocol.errors import OrchestratorError, from_wire

MAX_BUSY_WORKERS = 4
DEADLINE_SECONDS = 120
# The zip or folder that holds `orchestrator/`.
CODE_LOCATION = str(PurePath(os.path.abspath(__file__)).parents[__name__.count(".")])
# Our code leaves sys.path again, so that it cannot be mistaken for a package of the environment.
START_WORKER = f"""
import sys
sys.path[:] = [sys.argv[1], *filter(None, sys.path)]
from {__package__}.worker import serve
del sys.path[0]
serve(int(sys.argv[2]), sys.argv[3])
"""


class Worker:
    def __init__(self, python: str, cache_dir: str, variables: Mapping[str, str] | None) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(DEADLINE_SECONDS)
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [python, "-c", START_WORKER, CODE_LOCATION, str(theirs.fileno()), cache_dir],
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[theirs.fileno()],
                )
            except OSError as error:
                self._socket.close()
                raise OrchestratorError(
                    f"Cannot start {python}: {error.strerror}.", "Check the target's `venv` in the inventory."
                ) from error
        self.last_words = ""
        self._reaper = threading.Thread(target=self._reap, daemon=True)
        self._reaper.start()

    def ask(self, request: bytes) -> bytes:
        """The reply, or nothing if the worker has gone."""
        try:
            self._socket.sendall(request)
            with self._socket.makefile("rb") as replies:
                reply = replies.readline()
        except ConnectionError:
            reply = b""
        except socket.timeout:
            self.close()
            raise OrchestratorError(
                f"The source search did not finish in {DEADLINE_SECONDS} s.",
                "Name a smaller package, such as `--package torch.fx`, or simplify the pattern.",
            ) from None
        if reply.endswith(b"\n"):
            return reply
        self.close()
        return b""

    def close(self) -> None:
        self._socket.close()
        self._process.kill()
        self._reaper.join()

    def _reap(self) -> None:
        output = self._process.communicate()[0].decode(errors="replace").strip()
        self.last_words = output.rpartition("\n")[2][:500] or f"exit status {self._process.returncode}"


class WorkerPool:
    """Keeps one worker warm, and starts more while that one is busy."""

    def __init__(self, python: str, cache_dir: str, variables: Mapping[str, str] | None) -> None:
        self._python = python
        self._cache_dir = cache_dir
        self._variables = variables
        self._slots = threading.Semaphore(MAX_BUSY_WORKERS)
        self._lock = threading.Lock()
        self._idle: Worker | None = None

    def ask(self, *query: object) -> dict[str, Any]:
        request = json.dumps(query).encode() + b"\n"
        with self._slots:
            worker = self._swap_idle(None)
            # A warm worker leaves without a word when it is out of date, too large or bored.
            reply = worker.ask(request) if worker else b""
            if not reply:
                worker = Worker(self._python, self._cache_dir, self._variables)
                reply = worker.ask(request)
                if not reply:
                    raise OrchestratorError(
                        f"The source search ended early under {self._python}: {worker.last_words}",
                        "Check that this interpreter runs, and that it is Python 3.9 or later.",
                    )
            if surplus := self._swap_idle(worker):
                surplus.close()
        answer = json.loads(reply)
        if "error" in answer:
            raise from_wire(answer["error"])
        return dict(answer["result"])

    def close(self) -> None:
        if worker := self._swap_idle(None):
            worker.close()

    def _swap_idle(self, worker: Worker | None) -> Worker | None:
        with self._lock:
            previous, self._idle = self._idle, worker
        return previous
