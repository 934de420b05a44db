"""What the two SSH clients have in common: the channel they return, and the words for their failures."""

from __future__ import annotations

from typing import Protocol

from orchestrator.protocol.errors import OrchestratorError, Unreachable
from orchestrator.protocol.frames import Stream
from orchestrator.transport.ssh_config import Settings

CONNECT_SECONDS = 5.0


class Channel(Stream, Protocol):
    def complaint(self) -> str:
        """What the far side wrote to stderr."""


def unreachable(name: str, settings: Settings, cause: str) -> Unreachable:
    return Unreachable(
        f"Cannot reach {name} at {settings.hostname} port {settings.port}: {cause}.",
        "Check that it is up, that your VPN is on, and `host` and `port` in the inventory.",
    )


def login_refused(name: str, settings: Settings, detail: str) -> OrchestratorError:
    return OrchestratorError(
        f"{name} refused the login as {settings.user} ({detail}).",
        f"Check `user` and `identity_file` in the inventory, or send it your key: "
        f"ssh-copy-id -p {settings.port} {settings.user}@{settings.hostname}",
    )


def unknown_host(name: str, fingerprint: str = "") -> OrchestratorError:
    return OrchestratorError(
        f"The host key of {name} is not known, so it was not trusted{f' ({fingerprint})' if fingerprint else ''}.",
        "Run `orchestrator targets` on a terminal to check and accept it.",
    )


def changed_host(name: str, settings: Settings) -> OrchestratorError:
    return OrchestratorError(
        f"The host key of {name} has changed or was revoked. Someone may be impersonating it, so nothing was sent.",
        f"If the node was reinstalled, forget the old key: ssh-keygen -R '{settings.known_as}' -f {settings.known_hosts[0]}",
    )
