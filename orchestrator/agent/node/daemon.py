"""The detached scheduler, which works while the laptop is away, and the watchdog that restarts it."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import threading
import time
import traceback
from collections.abc import Callable

from orchestrator.agent.node import aftermath, lifecycle, notifications, scheduler, sweeps
from orchestrator.agent.node.node import Node
from orchestrator.agent.node.state import append_line
from orchestrator.agent.watcher import wait_until
from orchestrator.protocol.errors import ContainerDown, NotFound, OrchestratorError
from orchestrator.protocol.files import acquire, names_in, remove, size_of
from orchestrator.protocol.records import is_over, is_underway, is_waiting

_LINGER_SECONDS = 15.0  # the next launch of an edit loop should find it up
_RETRY_SECONDS = 2.0
_UNSAVED_SECONDS = 0.25  # between looks whose news a full disk keeps us from noting
_WATCH_SECONDS = 15.0
_MAX_LOG_BYTES = 1 << 20


class Daemon:
    def __init__(self, home: str) -> None:
        self._stirred = threading.Event()
        self._stirs = 0
        self._node = Node(home, self._stir)
        self._chores: dict[str, threading.Thread] = {}
        self._last_logged = ""

    def _stir(self) -> None:
        self._stirs += 1
        self._stirred.set()

    def _log(self, text: str) -> None:
        if text != self._last_logged:
            self._last_logged = text
            with contextlib.suppress(OSError):
                if size_of(self._node.scheduler_log) > _MAX_LOG_BYTES:
                    remove(self._node.scheduler_log)
                append_line(self._node.scheduler_log, f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}")

    def _attempt(self, work: Callable[[], object]) -> bool:
        try:
            work()
        except (OrchestratorError, OSError) as error:
            self._log(str(error).replace("\n", " "))
            return False
        except Exception:
            self._log(traceback.format_exc())
            return False
        return True

    def _ensure(self, name: str, chore: Callable[[str], object]) -> None:
        """Each run, sweep and message has a thread of its own, so that a slow one holds up no other."""

        def persist() -> None:
            while not self._attempt(functools.partial(chore, name)):
                time.sleep(_RETRY_SECONDS)
            del self._chores[name]
            self._stir()

        if name not in self._chores:
            self._chores[name] = threading.Thread(target=persist, daemon=True)
            self._chores[name].start()

    def _shepherd(self, run_id: str) -> None:
        node, checked = self._node, None
        with contextlib.suppress(NotFound):
            while is_underway(record := node.state.runs.get(run_id)):
                try:
                    if record["held_until"] and not record["stop"]:
                        if time.time() > record["held_until"]:
                            lifecycle.stop(node, run_id, "the job's other nodes never confirmed", 0)
                        time.sleep(0.1)
                        continue
                    record = lifecycle.deliver_stop(node, lifecycle.launch(node, record))
                    released = record["placement"] and record["placement"]["released"]
                    seen = lifecycle.observe(
                        node, record, 0 if released and not record["status"] else _WATCH_SECONDS
                    )
                    kept = node.state.runs.get(run_id)
                    if (seen["status"], seen["placement"]) != (kept["status"], kept["placement"]):
                        time.sleep(_UNSAVED_SECONDS)
                except ContainerDown as error:
                    if error is not checked:  # the same object is a remembered failure, not news
                        checked = error
                        lifecycle.explain_wait(node, run_id, error.message)
                        lifecycle.release_if_stopped(node, record)
                    time.sleep(1)
            if is_over(record):
                aftermath.settle(node, record)

    def _deliver(self, name: str) -> None:
        if problem := notifications.deliver(self._node.state, name):
            self._log(problem)

    def _pass(self) -> None:
        node, state = self._node, self._node.state
        self._attempt(lambda: scheduler.tick(node))
        self._attempt(node.revive)  # in case it is the watchdog that was killed
        for record in state.runs.active():
            if not is_waiting(record):
                self._ensure(record["id"], self._shepherd)
        for batch in state.batches.active():
            self._ensure(batch["id"], functools.partial(sweeps.see_through, node))
        for name in names_in(state.outbox):
            if name.endswith(".json"):
                self._ensure(name, self._deliver)
        node.forget_spent_secrets()

    def run(self) -> None:
        state, busy_at = self._node.state, time.monotonic()
        while os.path.isdir(state.path):
            seen = (state.cursor(), self._stirs)
            self._attempt(self._pass)
            if state.has_work():
                busy_at = time.monotonic()
            elif time.monotonic() - busy_at >= _LINGER_SECONDS:
                return
            # Strangers and other queues leave GPUs without telling us.
            pause = _RETRY_SECONDS if any(map(is_waiting, state.runs.active())) else _LINGER_SECONDS
            wait_until(
                lambda: (state.cursor(), self._stirs), seen.__ne__, state.changes, pause, self._stirred
            )


def _become_watchdog(node: Node) -> int | None:
    for _ in range(5):  # a look at whether the lock is held takes it for an instant
        with contextlib.suppress(BlockingIOError):
            return acquire(node.watchdog_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.02)
    return None


def main(home: str) -> None:
    node = Node(home)
    # Work is looked for after the lock is let go, so a submission either sees no watchdog or is seen by it.
    while node.state.has_work() and (lock := _become_watchdog(node)) is not None:
        while True:
            child = os.fork()
            if child == 0:
                try:
                    os.close(lock)
                    acquire(node.scheduler_lock)
                    Daemon(home).run()
                    os._exit(0)
                finally:
                    os._exit(1)
            if os.waitpid(child, 0)[1] == 0 or not os.path.isdir(node.state.path):
                break
            time.sleep(0.5)
        os.close(lock)
