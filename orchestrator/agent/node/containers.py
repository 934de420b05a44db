"""One agent in each container, started by one `pct exec` and kept."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from orchestrator.agent.main import CODE_ROOT
from orchestrator.agent.node import proxmox
from orchestrator.protocol.errors import ContainerDown
from orchestrator.protocol.files import read_bytes
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.parallel import in_background
from orchestrator.protocol.peer import Peer
from orchestrator.protocol.records import Place
from orchestrator.protocol.shipping import FAR_HOME, ProcessStream, agent_arguments, greet

_START_SECONDS = 20.0
# Polling pct loads a node, so background work believes a failure for this long, unless a container starts.
_REMEMBER_SECONDS = 60.0


class _Mishap(ContainerDown):
    """The agent was killed as it started, or found the disk full. That can pass without a sign."""


class _Door:
    def __init__(self) -> None:
        self.peer: Peer | None = None
        self.opening: threading.Event | None = None
        self.failure: ContainerDown | None = None
        self.believed_until = 0.0
        self.pause = 0.5
        self.running_then: frozenset[str] = frozenset()


class Containers:
    def __init__(self, home: str, on_change: Callable[[], None] = lambda: None) -> None:
        self._home = home
        self._on_change = on_change
        self._doors: dict[int | None, _Door] = {}
        self._lock = threading.Lock()

    def _knock(self, vmid: int | None, insist: bool) -> _Door:
        with self._lock:
            door = self._doors.setdefault(vmid, _Door())
            if door.opening or (door.peer and not door.peer.closed):
                return door
            recent = door.failure and time.monotonic() < door.believed_until
            if insist or not recent or door.running_then != proxmox.running_containers():
                door.peer, door.opening = None, threading.Event()
                in_background(lambda: self._open(vmid, door))
            return door

    def _open(self, vmid: int | None, door: _Door) -> None:
        running = proxmox.running_containers()
        try:
            door.peer, door.failure, door.pause = self._start_agent(vmid), None, 0.5
        except Exception as error:
            door.failure = (
                error if isinstance(error, ContainerDown) else ContainerDown(f"No agent started: {error}")
            )
            # One that is starting shows its socket before it takes commands.
            just_changed = running != door.running_then and bool(door.believed_until)
            seconds = 2.0 if just_changed else _REMEMBER_SECONDS
            if isinstance(error, _Mishap):
                seconds = door.pause = min(2 * door.pause, _REMEMBER_SECONDS)
            door.believed_until = time.monotonic() + seconds
            door.running_then = running
        opening, door.opening = door.opening, None
        assert opening
        opening.set()
        self._on_change()

    def _start_agent(self, vmid: int | None) -> Peer:
        version = os.path.basename(CODE_ROOT)
        if vmid is None:
            stream = ProcessStream([sys.executable, *agent_arguments("container", version, self._home)])
        else:
            clean = ["/usr/bin/env", "-i", f"PATH={proxmox.PCT_ENVIRONMENT['PATH']}"]
            argv = proxmox.pct(
                "exec", str(vmid), "--", *clean, "python3", *agent_arguments("container", version, FAR_HOME)
            )
            stream = ProcessStream(argv, proxmox.PCT_ENVIRONMENT)
        if not greet(stream, lambda: read_bytes(f"{CODE_ROOT}/agents.zip"), _START_SECONDS):
            complaint = stream.complaint()
            stream.close()
            failure = (
                proxmox.explain(complaint, vmid) if vmid else ContainerDown(f"No agent started: {complaint}")
            )
            passing = not complaint or "cannot write to" in complaint
            raise _Mishap(failure.message, failure.hint) if passing else failure
        return Peer(stream, f"container {vmid}" if vmid else "the agent", lost=ContainerDown)

    def prepare(self, vmid: int) -> None:
        self._knock(vmid, insist=False)

    def peer(self, vmid: int | None, *, insist: bool = False) -> Peer:
        """With `insist`, as for a user's command, an earlier failure is not believed."""
        door = self._knock(vmid, insist)
        if opening := door.opening:
            opening.wait()
        if peer := door.peer:
            return peer
        raise (door.failure or ContainerDown(f"Container {vmid} does not answer.")).with_traceback(None)

    def ready(self, vmid: int | None) -> Peer | None:
        """Never waits: None while the agent is starting."""
        door = self._knock(vmid, insist=False)
        if door.peer is None and (failure := door.failure):
            raise failure.with_traceback(None)  # or it would grow with each raise
        return door.peer

    def call(
        self,
        place: Place,
        op: str,
        payload: bytes = b"",
        *,
        insist: bool = False,
        timeout: float | None = None,
        **args: Any,
    ) -> Reply:
        return self.peer(place["vmid"], insist=insist).call(op, {"place": place, **args}, payload, timeout)
