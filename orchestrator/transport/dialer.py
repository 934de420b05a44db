"""TCP connections to an sshd. The first is made in the background, while Paramiko is being imported."""

from __future__ import annotations

import socket
from concurrent.futures import ThreadPoolExecutor

from orchestrator.transport import session
from orchestrator.transport.ssh_config import Settings


def _connect(settings: Settings) -> socket.socket:
    connection = socket.create_connection(
        (settings.hostname, settings.port), session.connect_seconds(settings)
    )
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Paramiko never does
    return connection


class Dialer:
    def __init__(self, node: Settings) -> None:
        is_direct = not (node.get("proxyjump") or node.get("proxycommand"))
        self._early = {node: ThreadPoolExecutor(1).submit(_connect, node)} if is_direct else {}

    def dial(self, settings: Settings) -> socket.socket:
        return early.result() if (early := self._early.pop(settings, None)) else _connect(settings)
