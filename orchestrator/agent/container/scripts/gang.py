"""One member of a job that spans containers: meets the others, runs torchrun, and stops it if one fails.

Member 0 keeps a connection to each other member. One that closes without "done" is a failure, whether its
job, its container or its node went down. So nodes need not talk, and the laptop need not stay.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import socket
import subprocess
import sys
import time

MEETING_SECONDS = 180
STOPPED_FOR_ANOTHER = 143
_SIOCGIFADDR = 0x8915


def gather(token: bytes, address: str, port: int, size: int) -> tuple[list[socket.socket], int]:
    others: list[socket.socket] = []
    with socket.create_server((address, port)) as listener:
        listener.settimeout(MEETING_SECONDS)
        while len(others) < size - 1:
            connection = listener.accept()[0]
            connection.settimeout(5)
            with contextlib.suppress(OSError):
                if connection.recv(64) == token:
                    others.append(connection)
    with socket.create_server(("", 0)) as probe:
        rendezvous: int = probe.getsockname()[1]
    for connection in others:
        connection.sendall(b"%5d" % rendezvous)
    return others, rendezvous


def join(token: bytes, address: str, port: int) -> tuple[list[socket.socket], int]:
    deadline = time.monotonic() + MEETING_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError, ValueError):
            connection = socket.create_connection((address, port), MEETING_SECONDS)
            connection.sendall(token)
            return [connection], int(connection.recv(5))
        time.sleep(0.1)
    raise TimeoutError


def interface_of(connection: socket.socket) -> str | None:
    """Gloo goes by the host name otherwise, which in a container is often a loopback address."""
    for _, name in socket.if_nameindex():
        with contextlib.suppress(OSError):
            answer = fcntl.ioctl(connection, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
            if socket.inet_ntoa(answer[20:24]) == connection.getsockname()[0]:
                return name
    return None


def stay_together(torchrun: subprocess.Popen[bytes], others: list[socket.socket]) -> int:
    while torchrun.poll() is None:
        for connection in select.select(others, [], [], 0.1)[0]:
            word = b""
            with contextlib.suppress(OSError):
                word = connection.recv(4)
            if not word:
                print("Another member of this job has ended badly, so this one is stopped.", flush=True)
                for other in others:
                    other.close()
                torchrun.terminate()
                torchrun.wait()
                return STOPPED_FOR_ANOTHER
            others.remove(connection)
    if torchrun.returncode == 0:
        for connection in others:
            with contextlib.suppress(OSError):
                connection.sendall(b"done")
    return torchrun.returncode if torchrun.returncode >= 0 else 128 - torchrun.returncode


def main(job: str, address: str, port: str, rank: str, size: str, processes: str, *command: str) -> int:
    try:
        others, rendezvous = (
            gather(job.encode(), address, int(port), int(size))
            if rank == "0"
            else join(job.encode(), address, int(port))
        )
    except OSError as error:
        sys.exit(
            f"The job's members did not all meet at {address}:{port} within {MEETING_SECONDS} s: {error!r}"
        )
    for connection in others:  # a node that loses power closes nothing
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in (("TCP_KEEPIDLE", 20), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 10)):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    if interface := interface_of(others[0]):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
    options = [
        f"--nnodes={size}",
        f"--node-rank={rank}",
        f"--master-addr={address}",
        f"--master-port={rendezvous}",
        f"--nproc-per-node={processes}",
        "--no-python",
    ]
    torchrun = subprocess.Popen([sys.executable, "-m", "torch.distributed.run", *options, "--", *command])
    signal.signal(signal.SIGTERM, lambda *_: torchrun.terminate())
    return stay_together(torchrun, others)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
