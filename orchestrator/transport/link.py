"""The background process that keeps one connection to a node open, and relays commands' requests over it."""

from __future__ import annotations

import contextlib
import os
import shlex
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from orchestrator.protocol.endpoints import Endpoint
from orchestrator.protocol.errors import OrchestratorError, to_wire
from orchestrator.protocol.frames import FrameReader, Reply, encode
from orchestrator.protocol.peer import Peer
from orchestrator.protocol.server import Server
from orchestrator.protocol.shipping import (
    FAR_HOME,
    OWN_LEASES_FLAG,
    ProcessStream,
    agent_arguments,
    greet,
    python_problem,
)
from orchestrator.transport import code
from orchestrator.transport.connector import Ask, SocketStream
from orchestrator.transport.session import START_SECONDS, Channel, no_agent

IDLE_SECONDS = 1800.0
_NAP_SECONDS = 30.0


def _open_local(home: str, moved_home: bool, version: str) -> Channel:
    os.makedirs(f"{home}/local", 0o700, exist_ok=True)
    if moved_home:
        open(f"{home}/local/{OWN_LEASES_FLAG}", "ab").close()
    return ProcessStream([sys.executable, *agent_arguments("node", version, f"{home}/local")])


def _open_remote(
    name: str, endpoint: Endpoint, arguments: list[str], ask: Ask
) -> tuple[Channel, Callable[[], bool]]:
    from orchestrator.transport import openssh, ssh_config
    from orchestrator.transport.dialer import Dialer

    settings = ssh_config.Settings(endpoint)
    command = shlex.join(["python3", *arguments])
    if endpoint["client"] == "openssh" or openssh.is_needed(settings):
        return openssh.open_command(name, settings, command, ask), settings.is_current
    dialer = Dialer(settings)
    from orchestrator.transport import paramiko_client

    return paramiko_client.open_command(name, settings, dialer, command, ask), settings.is_current


class Link:
    def __init__(self, settings: dict[str, Any], ask: Ask) -> None:
        name, agents = settings["name"], code.Agents()
        self._is_current: Callable[[], bool] = lambda: True
        if settings["endpoint"]["host"] is None:
            channel = _open_local(settings["home"], settings["moved_home"], agents.version)
        else:
            arguments = agent_arguments("node", agents.version, FAR_HOME, *map(str, settings["expected"]))
            channel, self._is_current = _open_remote(name, settings["endpoint"], arguments, ask)
        if not greet(channel, agents.archive, START_SECONDS):
            complaint = channel.complaint()
            channel.close()
            if problem := python_problem(complaint, f"The node {name}"):
                raise OrchestratorError(*problem)
            raise no_agent(name, complaint)
        self._over = threading.Event()
        self._node = Peer(channel, name, on_close=self._over.set)
        self._clients: set[Server] = set()
        self._used = time.time()
        self._asleep = time.time() - time.monotonic()
        self._path = settings["socket"]
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"{self._path}.{os.getpid()}")
        self._listener.listen(256)
        os.rename(f"{self._path}.{os.getpid()}", self._path)

    def _relay(self, op: str, args: dict[str, Any], payload: bytes) -> Reply:
        self._used = time.time()
        if op == "link.exit":
            self._node.close("`orchestrator disconnect` ended it")
        return self._node.call(op, args, payload)

    def _attend(self, connection: socket.socket) -> None:
        server = Server(SocketStream(connection), self._relay)
        with connection, contextlib.suppress(OSError):
            self._clients.add(server)
            connection.sendall(b"+")
            server.serve()
        self._clients.discard(server)

    def _accept(self) -> None:
        with self._listener:
            while True:
                connection = self._listener.accept()[0]
                # The monotonic clock stands still while a laptop sleeps, which a connection seldom survives.
                slept = time.time() - time.monotonic() - self._asleep > _NAP_SECONDS
                if slept or self._node.closed or not self._is_current():
                    break
                threading.Thread(target=self._attend, args=(connection,), daemon=True).start()
        connection.close()
        self._node.close("its settings changed, or this machine slept")

    def serve(self) -> None:
        threading.Thread(target=self._accept, daemon=True).start()
        while (left := self._used + IDLE_SECONDS - time.time()) > 0 and not self._over.wait(left):
            pass
        self._node.close()
        deadline = time.monotonic() + 0.5  # for the reason to reach those who were waiting
        while any(server.is_busy() for server in list(self._clients)) and time.monotonic() < deadline:
            time.sleep(0.002)


def main() -> None:
    if os.fork():
        os._exit(0)
    starter = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    reader = FrameReader(starter)

    def ask(question: str, secret: bool) -> str | None:
        try:
            starter.sendall(encode({"question": question, "secret": secret}))
            answer: str | None = reader.read().header["answer"]
        except (OSError, EOFError):  # Ctrl-C at the question
            return None
        return answer

    with starter:
        try:
            link = Link(reader.read().header, ask)
        except Exception as error:
            with contextlib.suppress(OSError):
                starter.sendall(encode({"error": to_wire(error)}))
            os._exit(1)
        with contextlib.suppress(OSError):
            starter.sendall(encode({}))
    link.serve()
    os._exit(0)
