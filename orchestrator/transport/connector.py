"""A command's side of the link: finds the running one, or starts it and answers its prompts."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable

from orchestrator.protocol.endpoints import Endpoint
from orchestrator.protocol.errors import OrchestratorError, Unreachable, from_wire
from orchestrator.protocol.files import locked, names_in, private_folder, remove
from orchestrator.protocol.frames import FrameReader, encode
from orchestrator.protocol.peer import Peer
from orchestrator.protocol.trees import digest
from orchestrator.transport import code

# Given a question and whether its answer is a secret. None means that nobody can be asked.
Ask = Callable[[str, bool], str | None]


class SocketStream:
    def __init__(self, connection: socket.socket) -> None:
        self.recv = connection.recv
        self.sendall = connection.sendall
        self._connection = connection

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)  # wakes a thread that is reading
        self._connection.close()


def _sockets(home: str) -> tuple[str, str]:
    """The folder of the links' sockets, and this home's prefix in it. A socket's path must be short."""
    return private_folder(f"/tmp/pct-orchestrator-{os.getuid()}"), digest(os.fsencode(home))[:12]


def _dial(path: str, name: str) -> Peer | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(path)
        # A link that finds its settings outdated hangs up instead.
        if connection.recv(1):
            return Peer(SocketStream(connection), name)
    except (FileNotFoundError, ConnectionError):
        pass
    connection.close()
    return None


def connect(name: str, endpoint: Endpoint, home: str, expected: list[int], ask: Ask) -> Peer:
    """A new link starts the agents of the `expected` containers at once."""
    folder, prefix = _sockets(home)
    key = digest(json.dumps([code.stamp(), endpoint, os.path.expanduser("~")]).encode())[:16]
    path = f"{folder}/{prefix}-{key}"
    if peer := _dial(path, name):
        return peer
    with locked(f"{path}.lock"):
        if peer := _dial(path, name):
            return peer
        where = {"home": home, "moved_home": bool(os.environ.get("ORCHESTRATOR_HOME")), "socket": path}
        _start_link({"name": name, "endpoint": endpoint, "expected": expected, **where}, ask)
        if peer := _dial(path, name):
            return peer
    raise Unreachable(f"The connection to {name} ended as soon as it was made.", "Try again.")


def _start_link(settings: dict[str, object], ask: Ask) -> None:
    ours, theirs = socket.socketpair()
    # Without our own variables, which would mark the link as part of a run that called us.
    env = {name: value for name, value in os.environ.items() if not name.startswith("ORCHESTRATOR_")}
    env["MALLOC_ARENA_MAX"] = "1"  # glibc gives each request's thread a heap of its own, and keeps them all
    start = (
        "import sys; sys.path.insert(0, sys.argv[1]); from orchestrator.transport.link import main; main()"
    )
    argv = [sys.executable, "-P", "-c", start, os.path.dirname(code.PACKAGE)]
    with ours:
        with theirs:
            null = subprocess.DEVNULL
            link = subprocess.Popen(
                argv,
                stdin=theirs.fileno(),
                stdout=null,
                stderr=null,
                cwd="/",
                env=env,
                start_new_session=True,
            )
        link.wait()  # it forks at once, so that it is nobody's child
        try:
            ours.sendall(encode(settings))
            while "question" in (header := FrameReader(ours).read().header):
                ours.sendall(encode({"answer": ask(header["question"], header["secret"])}))
        except (EOFError, ConnectionError):
            raise Unreachable(
                "The background link ended as it started.",
                "Try again. If it stays, reinstall pct-orchestrator.",
            ) from None
    if "error" in header:
        raise from_wire(header["error"])


def disconnect(home: str) -> int:
    """Ends every link of this home, whatever its version. Returns how many there were."""
    (folder, prefix), ended = _sockets(home), 0
    for entry in names_in(folder):
        if entry.startswith(prefix):
            if "." not in entry and (peer := _dial(f"{folder}/{entry}", "the link")):
                with contextlib.suppress(OrchestratorError):
                    peer.call("link.exit", {})
                ended += 1
            remove(f"{folder}/{entry}")
    return ended
