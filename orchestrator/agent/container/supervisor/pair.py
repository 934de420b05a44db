"""Claims a run and splits into two subreapers, so that killing either loses nothing."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import signal
import sys
import time

from orchestrator.agent.container.folder import LAUNCH, RunFolder
from orchestrator.agent.container.supervisor.supervisor import Supervisor
from orchestrator.protocol.files import acquire, make_durable
from orchestrator.protocol.records import Order

_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36


def _adopt_orphans(name: bytes) -> None:
    if sys.platform == "linux":
        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        prctl(_PR_SET_NAME, name, 0, 0, 0)  # out of reach of `killall python3`


def _win(folder: RunFolder) -> int | None:
    """The run's lock, if this process is to launch it. The lock comes first, or it would look lost."""
    while not folder.is_claimed():
        with contextlib.suppress(BlockingIOError):
            lock = acquire(folder.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock if folder.claim(LAUNCH) else None
        time.sleep(0.001)
    return None


def supervise(runs_dir: str, order: Order, secrets: dict[str, str], ambient: dict[str, str] | None) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)  # not SIG_IGN, which the job would inherit
    folder = RunFolder(runs_dir, order["id"])
    lock = _win(folder)
    if lock is None:
        return
    supervisor = Supervisor(folder, order, secrets, ambient)
    _adopt_orphans(b"orch-guardian")
    twin = os.fork()
    if twin == 0:
        _adopt_orphans(b"orch-supervisor")
        supervisor.run()
    else:
        # Or after a power cut the run would look unclaimed, and start again. The job need not wait for this.
        with contextlib.suppress(OSError):
            make_durable(folder.path)
        if not supervisor.stand_by(twin):
            supervisor.run()
    # Unlocking, unlike closing, also lets go for the twin.
    fcntl.flock(lock, fcntl.LOCK_UN)
    supervisor.tidy()
