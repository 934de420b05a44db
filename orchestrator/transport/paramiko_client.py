"""The default SSH client: a Fabric connection, with our own socket, host key check and login."""

from __future__ import annotations

import contextlib
import logging
import socket
import subprocess
import tempfile
import time
from typing import IO, Any, NamedTuple

import fabric
import paramiko

from orchestrator.protocol.errors import OrchestratorError, UsageError
from orchestrator.transport import askpass, host_keys, session
from orchestrator.transport.connector import Ask
from orchestrator.transport.dialer import Dialer
from orchestrator.transport.login import Login
from orchestrator.transport.session import Channel
from orchestrator.transport.ssh_config import Settings

_WINDOW_BYTES = 16 << 20  # the default 2 MiB caps a 40 ms line at about 50 MB/s
_PACKET_BYTES = 1 << 17
_MAX_HOPS = 8
_PROXY_SECONDS = 30.0  # a proxy may have a login of its own to ask about
_TRIES_WHEN_DROPPED = 3


class _HostKeyCheck(paramiko.MissingHostKeyPolicy):
    """Replaces Fabric's policy, which accepts any key. No keys are loaded, so every key comes here."""

    def __init__(self, name: str, settings: Settings, ask: Ask) -> None:
        self.keys = host_keys.known(settings)
        self._context = (name, settings, self.keys)
        self._ask = ask

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        host_keys.verify(*self._context, host_keys.KnownKey("", key.get_name(), key.get_base64()), self._ask)

    def transport(self, sock: Any, **options: Any) -> paramiko.Transport:
        transport = paramiko.Transport(sock, _WINDOW_BYTES, _PACKET_BYTES, **options)
        security = transport.get_security_options()
        # Asking for a kind of key that we know keeps another kind from looking like a changed key.
        kinds = {key.kind for key in self.keys if not key.marker}
        security.key_types = sorted(
            security.key_types, key=lambda kind: ("ssh-rsa" if kind.startswith("rsa-") else kind) not in kinds
        )
        security.ciphers = sorted(security.ciphers, key=lambda cipher: "gcm" not in cipher)  # the fastest
        return transport


class _Means(NamedTuple):
    """Of reaching a host: directly, or by a ProxyCommand with this environment and stderr."""

    dialer: Dialer
    env: dict[str, str]
    stderr: IO[bytes]

    def complaint(self) -> str:
        self.stderr.seek(0)
        return self.stderr.read().decode(errors="replace").strip().rpartition("\n")[2].rstrip(".")


def _socket_to(settings: Settings, gateway: fabric.Connection | None, means: _Means) -> Any:
    timeout = session.connect_seconds(settings)
    if gateway:
        there = (settings.hostname, settings.port)
        return gateway.transport.open_channel("direct-tcpip", there, ("127.0.0.1", 0), timeout=timeout)
    if command := settings.get("proxycommand"):
        ours, theirs = socket.socketpair()
        with theirs:
            argv = ["sh", "-c", f"exec {settings.expand(command)}"]
            line = theirs.fileno()
            subprocess.Popen(argv, stdin=line, stdout=line, stderr=means.stderr, env=means.env)
        return ours
    return means.dialer.dial(settings)


def _connect(
    name: str,
    settings: Settings,
    ask: Ask,
    means: _Means,
    gateway: fabric.Connection | None = None,
    depth: int = 0,
) -> fabric.Connection:
    if depth > _MAX_HOPS:
        raise UsageError(f"The ProxyJump settings for {name} go round in a circle.", "Correct ~/.ssh/config.")
    for hop in [] if gateway else settings.jumps():
        gateway = _connect(session.jump_name(hop), hop, ask, means, gateway, depth + 1)
    timeout, check = session.connect_seconds(settings), _HostKeyCheck(name, settings, ask)
    if settings.get("proxycommand"):
        timeout = max(timeout, _PROXY_SECONDS)
    started = time.monotonic()
    for tries_left in reversed(range(_TRIES_WHEN_DROPPED)):
        try:
            sock = _socket_to(settings, gateway, means)
        except (OSError, paramiko.SSHException) as error:
            raise session.unreachable(
                name, settings, getattr(error, "strerror", None) or str(error)
            ) from None
        connection = fabric.Connection(
            settings.hostname,
            user=settings.user,
            port=settings.port,
            config=fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True),
            connect_kwargs={
                "sock": sock,
                "auth_strategy": Login(name, settings, ask),
                "transport_factory": check.transport,
                "banner_timeout": timeout,
                "auth_timeout": 120,
            },
        )
        connection.client.set_missing_host_key_policy(check)
        try:
            connection.open()
            return connection
        except (OSError, EOFError, paramiko.SSHException) as error:
            connection.client.close()
            # A busy sshd drops some newcomers at once (MaxStartups).
            if not tries_left or means.complaint() or time.monotonic() - started >= timeout / 2:
                said = (
                    "it does not answer as an SSH server"
                    if "banner" in str(error)
                    else str(error) or "it hung up"
                )
                raise session.unreachable(name, settings, means.complaint() or said) from None
            time.sleep(0.1)
    raise AssertionError


class _Channel:
    def __init__(self, connection: fabric.Connection, command: str) -> None:
        self._connection = connection  # dropping it would close it
        self._channel: paramiko.Channel = connection.transport.open_session(timeout=session.START_SECONDS)
        self._channel.exec_command(command)
        self.recv = self._channel.recv

    def sendall(self, data: bytes, /) -> None:
        # Paramiko's own sendall copies all that is left after every packet.
        sent = 0
        while sent < len(data):
            count = self._channel.send(data[sent : sent + _PACKET_BYTES])
            if not count:
                raise EOFError
            sent += count

    def complaint(self) -> str:
        self._channel.settimeout(1)
        said = b""
        with contextlib.suppress(OSError):
            while len(said) < 1 << 16 and (part := self._channel.recv_stderr(4096)):
                said += part
        return said.decode(errors="replace").strip()

    def close(self) -> None:
        self._connection.transport.close()


def open_command(name: str, settings: Settings, dialer: Dialer, command: str, ask: Ask) -> Channel:
    logging.getLogger("paramiko").addHandler(logging.NullHandler())
    with askpass.environment(ask) as env, tempfile.TemporaryFile() as stderr:
        connection = _connect(name, settings, ask, _Means(dialer, env, stderr))
    try:
        return _Channel(connection, command)
    except (OSError, EOFError, paramiko.SSHException) as error:
        # Paramiko reports a closed channel before it marks the connection as ended.
        connection.transport.join(0.5)
        if not connection.transport.is_active() or "Timeout" in str(error):
            raise session.unreachable(name, settings, "it hung up") from None
        raise OrchestratorError(
            f"{name} took the login but refused a command: {error}", "Check its sshd."
        ) from None
