"""Short-lived byte streams into the container: a command, a terminal, or a connection to a port."""

from __future__ import annotations

import contextlib
import fcntl
import os
import queue
import signal
import socket
import struct
import subprocess
import termios
import threading
import time
from collections.abc import Callable
from typing import Any

from orchestrator.agent.container import processes

STDOUT, STDERR, END = 1, 2, 0
_ABANDONED_SECONDS = 20.0
_BATCH_BYTES = 2 << 20


class Session:
    """Holds a bounded amount of output, so a slow reader slows the writer."""

    def __init__(self) -> None:
        self.status = 0
        self.closed = threading.Event()
        self.holds = contextlib.ExitStack()  # let go of when it closes
        self._closing = threading.Lock()
        self._output: queue.Queue[tuple[int, bytes]] = queue.Queue(64)
        self._wanted = time.monotonic()

    def write(self, data: bytes) -> None:
        raise NotImplementedError

    def end_input(self) -> None:
        raise NotImplementedError

    def _end(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        with self._closing, self.holds:
            if not self.closed.is_set():
                self.closed.set()
                self._end()

    def keep_alive(self) -> None:
        self._wanted = time.monotonic()

    def close_when_abandoned(self) -> None:
        while not self.closed.wait(_ABANDONED_SECONDS / 10):
            if time.monotonic() - self._wanted > _ABANDONED_SECONDS:
                self.close()

    def read(self, wait: float) -> list[tuple[int, bytes]]:
        parts: list[tuple[int, bytes]] = []
        size = 0
        with contextlib.suppress(queue.Empty):
            while size < _BATCH_BYTES:
                # A moment's patience lets a short command's end travel with its output.
                parts.append(self._output.get(timeout=self._patience() if parts else wait))
                size += len(parts[-1][1])
                if parts[-1][0] == END:
                    break
        return parts

    def _patience(self) -> float:
        return 0.0

    def _emit(self, channel: int, data: bytes) -> None:
        while not self.closed.is_set():
            with contextlib.suppress(queue.Full):
                return self._output.put((channel, data), timeout=1)
        return None

    def _copy(self, receive: Callable[[int], bytes], channel: int) -> None:
        with contextlib.suppress(OSError, ValueError):  # a terminal ends with EIO
            while not self.closed.is_set() and (data := receive(1 << 17)):
                self._emit(channel, data)


def _take_terminal() -> None:
    # An agent that descends from `nohup` or `&` ignores these, and Ctrl-C would do nothing.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class CommandSession(Session):
    def __init__(
        self,
        argv: list[str],
        env: dict[str, str],
        cwd: str,
        terminal: list[int] | None,
        on_success: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__()
        self._on_success = on_success
        self._is_terminal = terminal is not None
        options: dict[str, Any] = {"env": env, "cwd": cwd, "start_new_session": True, "bufsize": 0}
        if terminal:
            master, slave = os.openpty()
            self._input: Any = open(master, "r+b", buffering=0)  # noqa: SIM115
            self.resize(*terminal)
            with open(slave, "r+b", buffering=0) as side:
                self._process = subprocess.Popen(
                    argv, stdin=side, stdout=side, stderr=side, preexec_fn=_take_terminal, **options
                )
            self._outputs: dict[int, Any] = {STDOUT: self._input}
        else:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, **options)
            self._input = self._process.stdin
            self._outputs = {STDOUT: self._process.stdout, STDERR: self._process.stderr}
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        copiers = [
            threading.Thread(target=self._copy, args=(file.read, channel), daemon=True)
            for channel, file in self._outputs.items()
        ]
        for copier in copiers:
            copier.start()
        code = self._process.wait()
        self.status = code if code >= 0 else 128 - code
        if code == 0:
            with contextlib.suppress(OSError):
                self._on_success()
        for copier in copiers:
            # A background child may keep the pipe open. Wait for it only while output is backed up.
            copier.join(0.5)
            while copier.is_alive() and not self._output.empty() and not self.closed.is_set():
                copier.join(0.5)
        self._emit(END, b"")

    def _patience(self) -> float:
        return 0.0 if self._is_terminal else 0.002

    def resize(self, rows: int, columns: int) -> None:
        fcntl.ioctl(self._input, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def write(self, data: bytes) -> None:
        while data:
            data = data[self._input.write(data) :]

    def end_input(self) -> None:
        if self._is_terminal:
            self.write(b"\x04")
        else:
            self._input.close()

    def hang_up(self) -> None:
        """Ends the command. Its last output and its status can still be read."""
        if self._process.poll() is None:
            processes.send(-self._process.pid, signal.SIGHUP if self._is_terminal else signal.SIGTERM)
            try:
                self._process.wait(2)
            except subprocess.TimeoutExpired:
                processes.send(-self._process.pid, signal.SIGKILL)

    def _end(self) -> None:
        self.hang_up()
        for file in (self._input, *self._outputs.values()):
            file.close()


class PortSession(Session):
    def __init__(self, port: int) -> None:
        super().__init__()
        try:
            self._socket = socket.create_connection(("127.0.0.1", port), timeout=5)
        except OSError:
            self._socket = socket.create_connection(("::1", port), timeout=5)
        self._socket.settimeout(None)
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        self._copy(self._socket.recv, STDOUT)
        self._emit(END, b"")

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def end_input(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def _end(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
