"""Starts an agent at the other end of a pipe or SSH channel."""

from __future__ import annotations

import contextlib
import fcntl
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from typing import IO

from orchestrator.protocol import bootstrap
from orchestrator.protocol.files import read_bytes
from orchestrator.protocol.frames import Stream

FAR_HOME = "~/.local/state/pct-orchestrator"
# A file in the home of `local` under $ORCHESTRATOR_HOME, which moves even the leases.
OWN_LEASES_FLAG = "own-leases"
# Isolated from the user's PYTHON* variables and packages, and able to name any file in any locale.
PYTHON_FLAGS = ["-I", "-S", "-X", "utf8"]
_MAX_GREETING_BYTES = 1 << 20
_MAX_COMPLAINT_BYTES = 4000
_F_SETPIPE_SZ = 1031


def agent_arguments(role: str, version: str, home: str, *more: str) -> list[str]:
    """What follows `python3` on the command line. It asks for the bootstrap only where that is missing."""
    first_stage = (
        "import os, sys; "
        f'kept = os.path.expanduser(sys.argv[3]) + "/agents/{version}/orchestrator/protocol/bootstrap.py"; '
        'exec(open(kept, "rb").read() if os.path.exists(kept) else '
        f'print("{bootstrap.MARKER.decode()}bootstrap", flush=True) or '
        f"sys.stdin.buffer.read({os.path.getsize(bootstrap.__file__)}))"
    )
    return [*PYTHON_FLAGS, "-c", first_stage, role, version, home, *more]


def greet(stream: Stream, archive: Callable[[], bytes], timeout: float) -> bool:
    """Sends the bootstrap and the agents if asked for them. False if the other end went away or hangs."""
    ready = []

    def converse() -> None:
        heard = b""
        with contextlib.suppress(OSError, EOFError, ValueError):
            while len(heard) < _MAX_GREETING_BYTES and (part := stream.recv(65536)):
                heard += part
                if bootstrap.MARKER + b"ready\n" in heard:
                    ready.append(True)
                    return
                if bootstrap.MARKER + b"bootstrap\n" in heard:
                    heard = b""
                    stream.sendall(read_bytes(bootstrap.__file__))
                elif bootstrap.MARKER + b"send\n" in heard:
                    heard, data = b"", archive()
                    stream.sendall(b"%d\n" % len(data) + data)

    thread = threading.Thread(target=converse, daemon=True)
    thread.start()
    thread.join(timeout)
    return bool(ready)


def widen(pipe: int) -> None:
    """Fewer wake-ups for bulk data. Only Linux can, and only within the user's quota."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe, _F_SETPIPE_SZ, 1 << 20)


class PipeStream:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    def recv(self, size: int, /) -> bytes:
        return self._incoming.read(size)

    def sendall(self, data: bytes, /) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._outgoing.write(rest) :]

    def close(self) -> None:
        self._outgoing.close()


class ProcessStream(PipeStream):
    """A child's stdin and stdout. Always pipes: given a terminal, `lxc-attach` would put a pty in between."""

    def __init__(self, argv: list[str], env: Mapping[str, str] | None = None) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, cwd="/", env=env, start_new_session=True
        )
        assert self._process.stdin and self._process.stdout
        super().__init__(self._process.stdout, self._process.stdin)
        widen(self._process.stdin.fileno())
        widen(self._process.stdout.fileno())
        self._complaint = b""
        self._drainer = threading.Thread(target=self._drain, daemon=True)
        self._drainer.start()

    def _drain(self) -> None:
        assert self._process.stderr
        with self._process.stderr as errors:
            while part := errors.read(65536):
                self._complaint = (self._complaint + part)[-_MAX_COMPLAINT_BYTES:]
        self._process.wait()

    def complaint(self) -> str:
        """The end of what the child wrote to stderr."""
        self._drainer.join(1)
        return self._complaint.decode(errors="replace").strip()

    def close(self) -> None:
        super().close()
        with contextlib.suppress(PermissionError):  # a child of sudo ends when its stdin does
            self._process.kill()


def python_problem(complaint: str, where: str) -> tuple[str, str] | None:
    """The cause and the next step, if stderr shows that the first stage could not run."""
    if "python3 is too old" in complaint:
        version = complaint.rpartition(": ")[2]
        return f"{where} has Python {version}, and 3.9 or later is needed.", "Install a newer python3 there."
    if "python3" in complaint and any(
        sign in complaint for sign in ("not found", "No such file", "nknown command")
    ):
        return f"{where} has no python3.", "Install it there: `apt install python3`."
    if "cannot write to" in complaint:
        return (
            f"{where} {complaint[complaint.index('cannot write to') :]}.",
            "Free some space, or mend the rights.",
        )
    return None
