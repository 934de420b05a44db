"""A TCP relay that misbehaves on the orders it reads from stdin, and exits when that closes."""

import contextlib
import queue
import socket
import sys
import threading
import time

CHUNK_BYTES = 256 * 1024
CHUNKS_IN_FLIGHT = 1024


def in_background(function, *arguments) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def shut_down(end: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(how)


class RelayServer:
    def __init__(self, port: int, upstream_port: int) -> None:
        self.port = port
        self.upstream_port = upstream_port
        self.one_way_seconds = 0.0
        self.flowing = threading.Event()
        self.ends: set[socket.socket] = set()
        self.listener: socket.socket | None = None

    def set_delay(self, round_trip_seconds: str) -> None:
        self.one_way_seconds = float(round_trip_seconds) / 2

    def cut(self) -> None:
        for end in list(self.ends):
            shut_down(end)

    def silence(self) -> None:
        self.flowing.clear()

    def refuse(self) -> None:
        if self.listener:
            shut_down(self.listener)
            self.acceptor.join()
            self.listener = None
        self.cut()

    def restore(self) -> None:
        self.flowing.set()
        if not self.listener:
            self.listener = socket.create_server(("127.0.0.1", self.port))
            self.acceptor = in_background(self._accept, self.listener)

    def _accept(self, listener: socket.socket) -> None:
        with listener, contextlib.suppress(OSError):
            while True:
                client, _ = listener.accept()
                self.ends.add(client)
                in_background(self._serve, client)

    def _serve(self, client: socket.socket) -> None:
        # The TCP handshake, which loopback gave for free.
        time.sleep(2 * self.one_way_seconds)
        with client, socket.socket() as upstream, contextlib.suppress(ConnectionError):
            upstream.connect(("127.0.0.1", self.upstream_port))
            self.ends.add(upstream)
            for end in (client, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = in_background(self._carry, upstream, client)
            self._carry(client, upstream)
            replies.join()
        self.ends -= {client, upstream}

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        """Reading goes on while earlier chunks wait, so delay does not limit throughput."""
        in_flight = queue.Queue(CHUNKS_IN_FLIGHT)
        deliverer = in_background(self._deliver, in_flight, sink)
        with contextlib.suppress(OSError):
            while chunk := source.recv(CHUNK_BYTES):
                in_flight.put((time.monotonic() + self.one_way_seconds, chunk))
        in_flight.put(None)
        deliverer.join()

    def _deliver(self, in_flight: queue.Queue, sink: socket.socket) -> None:
        for due, chunk in iter(in_flight.get, None):
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            self.flowing.wait()
            with contextlib.suppress(OSError):
                sink.sendall(chunk)
        self.flowing.wait()
        shut_down(sink)


if __name__ == "__main__":
    server = RelayServer(int(sys.argv[1]), int(sys.argv[2]))
    for line in sys.stdin:
        order, *arguments = line.split()
        getattr(server, order)(*arguments)
        print("done", flush=True)
