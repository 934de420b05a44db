"""The job's processes, as their subreaper sees them."""

from __future__ import annotations

import array
import mmap
import os
import signal
import sys

from orchestrator.agent.container import processes

_SHELLS = {"sh", "bash", "dash", "zsh", "ash", "ksh"}
_PID, _STATUS, _SIGNAL, _ATTEMPT, _LOG_START, _STOPPING = range(6)
_RUNNING = -1


def _heads(members: list[processes.Process]) -> tuple[set[int], set[int]]:
    """Those with nothing but shells above them, and the shells among these."""
    heads: set[int] = set()
    shells: set[int] = set()
    for process in members:
        if process.parent == os.getpid() or process.parent in shells:
            heads.add(process.pid)
            if process.name in _SHELLS or process.name.endswith(".sh"):
                shells.add(process.pid)
    return heads, shells


class Tree:
    def __init__(self) -> None:
        # Shared with the twin, which takes over from here if this process is killed.
        self._shared = memoryview(mmap.mmap(-1, 48)).cast("q")
        self._asked: set[int] = set()
        self._present: set[int] | None = None  # when the job was first asked to end
        self.last_was_killed = False  # the child that was reaped last
        self.begin(1, 0)

    def begin(self, attempt: int, log_start: int) -> None:
        """In one copy, so that the twin never takes an attempt that has run for one that has yet to."""
        self._shared[:] = memoryview(array.array("q", [0, _RUNNING, 0, attempt, log_start, 0]))
        self._asked, self._present = set(), None

    def announce(self) -> None:
        """Runs in the job's own process before exec, so no job can run that the twins do not know."""
        self._shared[_PID] = os.getpid()

    @property
    def attempt(self) -> int:
        return self._shared[_ATTEMPT]

    @property
    def log_start(self) -> int:
        return self._shared[_LOG_START]

    @property
    def stopping(self) -> bool:
        return bool(self._shared[_STOPPING])

    def mark_stopping(self) -> None:
        self._shared[_STOPPING] = 1

    @property
    def started(self) -> bool:
        return self._shared[_PID] != 0

    @property
    def exit_code(self) -> int | None:
        return None if self._shared[_STATUS] == _RUNNING else self._shared[_STATUS]

    @property
    def signal(self) -> int | None:
        return self._shared[_SIGNAL] or None

    def _note(self, pid: int, code: int, killed: bool) -> None:
        self.last_was_killed = killed
        if pid == self._shared[_PID]:
            self._shared[_SIGNAL] = code if killed else 0
            self._shared[_STATUS] = 128 + code if killed else code

    def reap_one(self, block: bool) -> int:
        """The pid of a child that ended, or 0. Raises ChildProcessError when there are none."""
        flags = 0 if block else os.WNOHANG
        if sys.platform == "linux":
            # Note the status before reaping, or a kill in between would lose it.
            ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT | flags)
            if ended is None:
                return 0
            self._note(ended.si_pid, ended.si_status, ended.si_code != os.CLD_EXITED)
            return os.waitpid(ended.si_pid, 0)[0]
        pid, status = os.waitpid(-1, flags)
        if pid:
            code = os.waitstatus_to_exitcode(status)
            self._note(pid, abs(code), code < 0)
        return pid

    def alive(self) -> bool:
        try:
            while self.reap_one(block=False):
                pass
        except ChildProcessError:
            return sys.platform != "linux" and self.started and processes.send(-self._shared[_PID], 0)
        return True

    def terminate(self) -> None:
        """Asks once each process that has no parent in the job, or only a shell.

        Its own children are left to it: a trainer whose loader workers die cannot finish its checkpoint.
        So is whatever starts later, which may be the `cp` with which a trap saves one.
        """
        paused = set()
        if self._present is None:
            # Or a shell could start its next command between the count and the signal.
            paused = _heads(processes.descendants(os.getpid()))[1]
            for pid in paused:
                processes.send(pid, signal.SIGSTOP)
        members = processes.descendants(os.getpid())
        if self._present is None:
            self._present = {process.pid for process in members}
        targets = _heads(members)[0] & self._present if sys.platform == "linux" else {-self._shared[_PID]}
        targets -= self._asked | {0}
        for number, pids in ((signal.SIGTERM, targets), (signal.SIGCONT, targets | paused)):
            for pid in sorted(pids):
                processes.send(pid, number)
        self._asked |= targets

    def kill(self) -> None:
        if sys.platform != "linux" and self.started:
            processes.send(-self._shared[_PID], signal.SIGKILL)
        for process in processes.descendants(os.getpid()):
            processes.send(process.pid, signal.SIGKILL)

    def cpu_seconds(self) -> float | None:
        """Used by the whole tree so far, or None where that cannot be known."""
        members = processes.descendants(os.getpid())
        return sum(process.cpu_seconds for process in members) if members else None
