"""Checks that the members of a job can reach each other before any GPU is leased for it."""

from __future__ import annotations

import contextlib
import re
import socket
from typing import TYPE_CHECKING, Any

from orchestrator.protocol.files import read_bytes
from orchestrator.protocol.parallel import each, in_background
from orchestrator.protocol.records import Place
from orchestrator.protocol.server import operation

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent


@operation
def listen(agent: ContainerAgent, place: Place, token: str) -> dict[str, Any]:
    """Answers callers with `token` for a few seconds, and says where. `free_port` is for the job."""
    listener = socket.create_server(("", 0))
    listener.settimeout(10)

    def answer() -> None:
        with listener, contextlib.suppress(OSError):
            for _ in range(1000):
                with listener.accept()[0] as caller:
                    caller.sendall(token.encode())

    own = re.findall(r"(\d+\.\d+\.\d+\.\d+)\n\s+/32 host LOCAL", read_bytes("/proc/net/fib_trie").decode())
    with socket.create_server(("", 0)) as probe:
        free_port = probe.getsockname()[1]
    reply = {
        "port": listener.getsockname()[1],
        "free_port": free_port,
        "addresses": sorted(set(own), key=lambda address: (address.startswith("127."), address)),
    }
    in_background(answer)
    return reply


@operation
def reach(agent: ContainerAgent, place: Place, addresses: list[str], port: int, token: str) -> list[str]:
    def call(address: str) -> bool:
        with socket.create_connection((address, port), timeout=3) as connection:
            return connection.recv(64) == token.encode()

    return [address for address, reached in zip(addresses, each(call, addresses)) if reached is True]
