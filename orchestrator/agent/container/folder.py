"""A run's folder in its container, and what a look at it says about the run."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import time

from orchestrator.agent.container import processes
from orchestrator.agent.watcher import APPEARED, CLOSED, Watch
from orchestrator.protocol.errors import NotFound, UsageError
from orchestrator.protocol.files import is_locked, read_json, remove, write_json
from orchestrator.protocol.records import Order, Status, blank_status
from orchestrator.protocol.shapes import Malformed, conform

LAUNCH, CANCEL = "launch", "cancel"
_RESERVE_BYTES = 8192
_RESERVES = _FOR_ALERT, _FOR_EXIT, _FOR_LOG = "reserve-alert", "reserve-exit", "reserve-log"


def is_final(status: Status | None) -> bool:
    """Whether its supervisor has written all that it ever will."""
    return bool(status and (status["ended"] or status["lost"]))


def is_alive(status: Status | None) -> bool:
    """Whether it may have processes, as even a lost run can."""
    return bool(status and (status["orphans"] or not is_final(status)))


class RunFolder:
    def __init__(self, runs_dir: str, run_id: str) -> None:
        if not run_id.isalnum():
            raise UsageError(f"{run_id!r} is not a run id.")
        self.id = run_id
        self.runs_dir = runs_dir
        self.path = os.path.join(runs_dir, run_id)
        self.order_file = f"{self.path}/order.json"
        self.status_file = f"{self.path}/status.json"
        self.packages_file = f"{self.path}/packages.json"
        self.claim_link = f"{self.path}/claim"
        self.lock = f"{self.path}/lock"
        self.control = f"{self.path}/control"
        self.log = f"{self.path}/output.log"
        self.room_for_last_words = f"{self.path}/{_FOR_LOG}"
        self.metrics = f"{self.path}/metrics.jsonl"
        self.stack_dumps = f"{self.path}/stack-dumps"
        self.saved_stacks = f"{self.path}/stacks.txt"
        self.work = f"{self.path}/work"
        self.bundle = f"{self.path}/bundle"

    def create(self, order: Order) -> None:
        """Everything a supervisor needs in order to report, made while a full disk can still be refused."""
        os.makedirs(self.path, exist_ok=True)
        for path in (self.log, self.metrics, self.lock):
            open(path, "ab").close()
        with contextlib.suppress(FileExistsError):
            os.mkfifo(self.control, 0o600)
        for name in _RESERVES:
            # Never truncated: another launch of this run may have won, and rely on it by now.
            with open(f"{self.path}/{name}", "ab") as file:
                file.write(b" " * max(0, _RESERVE_BYTES - file.tell()))
        write_json(self.order_file, order, durable=False)

    def order(self) -> Order:
        order = read_json(self.order_file)
        if order is None:
            raise NotFound(
                f"Run {self.id} has no folder in its container.", "It never started, or was deleted."
            )
        return conform(order, Order, self.order_file)

    def job_folder(self) -> str:
        """Where the job started."""
        return os.path.join(self.work, self.order()["job"]["subfolder"])

    def claim(self, purpose: str) -> bool:
        """Launch and cancellation race for this. Only one ever wins."""
        try:
            os.symlink(purpose, self.claim_link)
        except FileExistsError:
            return False
        return True

    def is_claimed(self) -> bool:
        return os.path.lexists(self.claim_link)

    def write_status(self, status: Status) -> None:
        ended = status["ended"] is not None
        try:
            write_json(self.status_file, status, durable=False)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            reserve = f"{self.path}/{_FOR_EXIT if ended else _FOR_ALERT}"
            with open(reserve, "r+b") as file:
                file.write(json.dumps(status).encode().ljust(_RESERVE_BYTES))
            os.replace(reserve, self.status_file)
        if ended:
            for name in _RESERVES:
                remove(f"{self.path}/{name}")

    def written_status(self) -> Status | None:
        with contextlib.suppress(Malformed):
            return conform(read_json(self.status_file), Status)
        return None

    def look(self) -> Status | None:
        try:
            purpose, claimed = os.readlink(self.claim_link), os.lstat(self.claim_link).st_mtime
        except FileNotFoundError:
            return None
        if purpose == CANCEL:
            return blank_status(ended=claimed, stop_reason="cancelled")
        # In this order: a supervisor writes its exit record first and lets go of the lock second.
        supervised = is_locked(self.lock)
        status = self.written_status() or blank_status(started=claimed, attempt=1)
        if status["ended"] is None and not supervised:
            status["lost"] = True
            status["orphans"] = self._has_processes()
            status["note"] = (
                "Its supervisor is gone and left no exit record: it was killed, or the machine went down."
            )
        return status

    def is_in_use(self) -> bool:
        return is_alive(self.look())

    def _has_processes(self) -> bool:
        """Its GPUs go to another on a no, and a process shows no environment while it execs: so ask twice."""
        if processes.of_run(self.id):
            return True
        time.sleep(0.02)
        return bool(processes.of_run(self.id))

    def status_watches(self) -> list[Watch]:
        return [(self.path, APPEARED), (self.lock, CLOSED)]

    def tell_supervisor(self, reason: str, grace: float) -> None:
        """Asks for a stop. A pipe carries it, because a full disk would refuse a file."""
        with (
            contextlib.suppress(OSError),
            open(os.open(self.control, os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe,
        ):
            pipe.write(json.dumps([reason[:200], grace]).encode() + b"\n")
