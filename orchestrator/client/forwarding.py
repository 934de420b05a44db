"""A port on this machine's loopback whose connections lead into a container."""

from __future__ import annotations

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from typing import Self

from orchestrator.client.reporter import Reporter
from orchestrator.client.streams import Session
from orchestrator.protocol.errors import OrchestratorError

_LOOPBACK = "127.0.0.1"
_MAX_CONNECTIONS = 200  # each costs threads on every hop, and macOS allows a process 256 descriptors
_REPEAT_SECONDS = 30.0


def _listen(ports: list[int]) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, ports[0]), backlog=_MAX_CONNECTIONS)
    except OSError as error:
        if ports[1:]:
            return _listen(ports[1:])
        cause = (error.strerror or "").partition(" (")[0]
        raise OrchestratorError(
            f"Cannot listen on port {ports[0]} of this machine: {cause}.",
            "Choose another, or leave it out to get a free one.",
        ) from None


class Forward:
    def __init__(self, connect: Callable[[], Session], ports: list[int], reporter: Reporter) -> None:
        self._connect = connect
        self._reporter = reporter
        self._listener = _listen(ports)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://{_LOOPBACK}:{self.port}"
        self._closed = threading.Event()
        self._connections: set[socket.socket] = set()
        self._told: dict[str, float] = {}
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def _accept(self) -> None:
        with self._listener:
            while True:
                try:
                    connection = self._listener.accept()[0]
                except OSError as error:
                    self._complain(f"A connection could not be taken: {error.strerror}.")
                    if self._closed.wait(0.1):
                        return None
                    continue
                if self._closed.is_set():
                    return connection.close()
                if len(self._connections) >= _MAX_CONNECTIONS:
                    self._complain(f"Over {_MAX_CONNECTIONS} connections are open, so a new one was refused.")
                    connection.close()
                    continue
                self._connections.add(connection)
                threading.Thread(target=self._carry, args=(connection,), daemon=True).start()

    def _carry(self, connection: socket.socket) -> None:
        with connection:
            try:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with contextlib.closing(self._connect()) as session:
                    session.feed(lambda: _receive(connection))
                    for _, data in session.output():
                        connection.sendall(data)
            except OrchestratorError as error:
                self._complain(f"{error.message} {error.hint}")
            except OSError:
                pass  # the program on this side hung up
            finally:
                self._connections.discard(connection)
                _hang_up(connection)

    def _complain(self, text: str) -> None:
        """Not for each of the many connections that one page makes."""
        now = time.monotonic()
        if not self._closed.is_set() and now >= self._told.get(text, now):
            self._told[text] = now + _REPEAT_SECONDS
            self._reporter.notice(text)

    def wait(self) -> None:
        """Until another thread closes it."""
        self._closed.wait()

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            with contextlib.suppress(OSError):  # only a connection wakes `accept` on every system
                socket.create_connection((_LOOPBACK, self.port)).close()
            self._acceptor.join()
            for connection in list(self._connections):
                _hang_up(connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _receive(connection: socket.socket) -> bytes:
    """A reset counts as the end, so that the server hears of it."""
    try:
        return connection.recv(1 << 20)
    except OSError:
        return b""


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
