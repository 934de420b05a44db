"""Sees one run through: prepares it, starts each attempt, watches it, ends it and records how."""

from __future__ import annotations

import contextlib
import fcntl
import json
import math
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterable

from orchestrator.agent.container import environment, pruning, resources, stacks, workspace
from orchestrator.agent.container.folder import RunFolder
from orchestrator.agent.container.store import Store
from orchestrator.agent.container.supervisor import invocation
from orchestrator.agent.container.supervisor.lookout import Lookout, Notice
from orchestrator.agent.container.supervisor.output import Output
from orchestrator.agent.container.supervisor.tree import Tree
from orchestrator.protocol.errors import explained
from orchestrator.protocol.files import acquire, make_durable, remove, size_of, write_atomically
from orchestrator.protocol.records import GRACE_SECONDS, Alert, Order, blank_status
from orchestrator.protocol.units import format_duration

# After the command ends, a `tee` or a helper of its own gets this long to finish by itself.
_LINGER_SECONDS = 2.0
_ENDING_POLL_SECONDS = 0.05
_ROOM_SECONDS = 10.0


class Supervisor:
    """Made before the twins split, so that both hold its pipes."""

    def __init__(
        self, folder: RunFolder, order: Order, secrets: dict[str, str], ambient: dict[str, str] | None
    ) -> None:
        self._folder = folder
        self._order = order
        self._secrets = secrets
        self._ambient = ambient
        self._store = Store(folder.runs_dir)
        self._tree = Tree()
        self._output = Output(folder.log)
        self._control = os.open(folder.control, os.O_RDWR | os.O_NONBLOCK)
        self._oom_kills = resources.oom_kills()
        self._deadline = time.monotonic() + (order["job"]["timeout"] or math.inf)
        self._kill_at = math.inf
        self._twin_tidied = False
        self._holds = contextlib.ExitStack()
        self._job: subprocess.Popen[bytes] | None = None
        self._reload()

    def _reload(self) -> None:
        status = self._folder.look()
        assert status
        self._status = status
        if status["ended"] is None:
            self._catch_up()

    def _catch_up(self) -> None:
        """The tree knows which attempt this is. A kill, a full disk or damage can leave the file behind."""
        if self._status["attempt"] != self._tree.attempt:
            self._status = blank_status(
                started=self._status["started"], attempt=self._tree.attempt, log_start=self._tree.log_start
            )
            self._kill_at = math.inf
            self._save()

    def stand_by(self, twin: int) -> bool:
        """Waits for the twin to go. True if it had finished the run."""
        while self._tree.reap_one(block=True) != twin:
            pass
        self._twin_tidied = not self._tree.last_was_killed
        self._reload()
        if self._status["lost"]:  # it let go of the lock, so it had finished; its record is damaged
            return True
        if self._status["ended"] is None:
            while not self._tree.started and self._tree.alive():  # a job forked at the last moment
                time.sleep(0.005)
            if self._tree.stopping:
                self._stop(self._status["stop_reason"] or "stopped", GRACE_SECONDS)
        return self._status["ended"] is not None

    def run(self) -> None:
        self._twin_tidied = False  # it left the run unfinished
        self._wakeups, signalled = os.pipe()
        os.set_blocking(signalled, False)
        signal.set_wakeup_fd(signalled, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        try:
            self._prepare()
            while self._attempt():
                self._tree.begin(self._tree.attempt + 1, size_of(self._folder.log))
                self._catch_up()
        except Exception as error:
            while self._tree.alive():
                self._tree.kill()
                time.sleep(_ENDING_POLL_SECONDS)
            self._status.update({"exit_code": 125, "note": str(explained(error)).replace("\n", " ")[:1000]})
        self._status["oom_killed"] = (
            self._status["exit_code"] != 0 and resources.oom_kills() > self._oom_kills
        )
        self._status["ended"] = time.time()
        self._holds.close()
        self._folder.write_status(self._status)

    def tidy(self) -> None:
        if self._twin_tidied:  # a second pruning could undo what a shell has restored since
            return
        os.nice(19)
        for path in (self._folder.status_file, self._folder.log, self._folder.path):
            make_durable(path)
        time.sleep(0.2)  # whoever waits for the result goes first
        pruning.prune_if_idle(self._store, self._folder)

    def _prepare(self) -> None:
        job, folder = self._order["job"], self._folder
        if prefix := environment.prefix_of(self._order["place"]):
            # `env sync` takes this lock exclusively.
            self._holds.callback(os.close, acquire(prefix, fcntl.LOCK_SH))
        if self._tree.started or self._status["attempt"] > 1:
            return
        if not os.path.lexists(folder.work):
            if job["resume"]:
                workspace.take_over(self._store, folder, RunFolder(folder.runs_dir, job["resume"]))
            else:
                workspace.create(self._store, folder, self._order)
        if job["resume"]:
            workspace.restore(self._store, job["snapshot"], folder.work)
        if job["trainer"]:
            workspace.check_out(self._store, job["trainer"], folder.bundle)
        workspace.add_links(folder, self._order)
        os.makedirs(folder.job_folder(), exist_ok=True)

    def _attempt(self) -> bool:
        """Runs the command once, or picks it up from the twin. True if it should be tried again."""
        self._env = invocation.variables(
            self._folder, self._order, self._status["attempt"], self._secrets, self._ambient
        )
        self._take_requests()
        if not self._tree.started and (self._status["stop_reason"] or not self._start()):
            return False
        self._watch()
        self._status.update({"exit_code": self._tree.exit_code, "signal": self._tree.signal})
        reason, job = self._status["stop_reason"], self._order["job"]
        failed = reason in job["stop_on"] if reason else self._status["exit_code"] != 0
        return failed and self._status["attempt"] <= job["retries"]

    def _start(self) -> bool:
        argv = invocation.command(self._folder, self._order, self._env)
        try:
            self._job = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=self._output.job_end,
                stderr=subprocess.STDOUT,
                cwd=self._folder.job_folder(),
                env=self._env,
                start_new_session=True,
                preexec_fn=self._tree.announce,
            )
        except OSError as error:
            code, note = environment.failure_to_start(error, argv[0][:200], self._order["place"]["target"])
            self._status.update({"exit_code": code, "note": note})
            return False
        self._job.returncode = 0  # the tree reaps it, and subprocess must not
        return True

    def _watch(self) -> None:
        lookout = Lookout(self._folder, self._order, self._tree, self._status["log_start"])
        patrol_at, linger_until = time.monotonic() + lookout.interval, math.inf
        while self._tree.alive():
            now = time.monotonic()
            if self._tree.exit_code is not None:
                linger_until = min(linger_until, now + _LINGER_SECONDS)
            if now >= self._kill_at:
                self._tree.kill()
            elif self._kill_at < math.inf:
                self._tree.terminate()
            elif now >= linger_until:
                self._kill_at = now + GRACE_SECONDS
                self._status["note"] = (
                    "It left processes behind, which were ended. A script can `wait` for them."
                )
            elif now >= self._deadline:
                self._stop_by_itself(f"timeout after {format_duration(self._order['job']['timeout'] or 0)}")
            elif now >= patrol_at:
                patrol_at = now + lookout.interval
                self._alert(lookout.patrol())
                self._withdraw_stall(lookout)
            ending = min(self._kill_at, linger_until) < math.inf or self._output.blocked
            self._sleep(_ENDING_POLL_SECONDS if ending else min(patrol_at, self._deadline) - now)
            self._output.move()
            self._alert(lookout.read_log())
            self._take_requests()
        self._finish_log()
        self._alert([*lookout.read_log(final=True), *lookout.read_metrics(final=True)], may_stop=False)
        if self._output.blocked:
            self._status["note"] = "The disk was full, so the end of its output could not be saved."

    def _finish_log(self) -> None:
        """On a full disk the job's last words wait for room, though not for long: its GPUs wait too."""
        give_up = time.monotonic() + _ROOM_SECONDS
        self._output.drain()
        if self._output.blocked:
            remove(self._folder.room_for_last_words)
            self._output.drain()
        while self._output.blocked and time.monotonic() < min(give_up, self._kill_at):
            time.sleep(_ENDING_POLL_SECONDS)
            self._take_requests()
            self._output.drain()

    def _sleep(self, seconds: float) -> None:
        sources = [self._wakeups, self._control] + ([] if self._output.blocked else [self._output.source])
        if self._wakeups in select.select(sources, [], [], max(0.0, seconds))[0]:
            os.read(self._wakeups, 4096)

    def _take_requests(self) -> None:
        with contextlib.suppress(BlockingIOError, ValueError, TypeError):
            for line in os.read(self._control, 65536).splitlines():
                self._stop(*json.loads(line))

    def _stop(self, reason: str, grace: float) -> None:
        self._tree.mark_stopping()
        self._kill_at = min(self._kill_at, time.monotonic() + grace)
        if self._status["stop_reason"] != reason:
            self._status["stop_reason"] = reason
            self._save()

    def _stop_by_itself(self, reason: str) -> None:
        if reason != "stalled":  # whose stacks were saved a moment ago
            self._save_stacks()
        self._stop(reason, GRACE_SECONDS)

    def _alert(self, notices: Iterable[Notice], *, may_stop: bool = True) -> None:
        for kind, detail in notices:
            if all(alert["kind"] != kind for alert in self._status["alerts"]):
                if kind == "stalled":
                    self._save_stacks()
                self._status["alerts"].append(Alert(kind=kind, detail=detail[:200], time=time.time()))
                if may_stop and kind in self._order["job"]["stop_on"] and self._kill_at == math.inf:
                    self._stop_by_itself(kind)
                self._save()

    def _withdraw_stall(self, lookout: Lookout) -> None:
        alerts = [alert for alert in self._status["alerts"] if alert["kind"] != "stalled"]
        if not lookout.stalled and alerts != self._status["alerts"]:
            self._status["alerts"] = alerts
            self._save()

    def _save_stacks(self) -> None:
        with contextlib.suppress(OSError):
            text = stacks.capture(self._folder, self._env["PATH"])
            write_atomically(self._folder.saved_stacks, text.encode(), durable=False)

    def _save(self) -> None:
        with contextlib.suppress(OSError):  # a full disk must not end the job; the exit record has it all
            self._folder.write_status(self._status)
