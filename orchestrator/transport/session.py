"""What the two SSH clients have in common: the channel they return, and the words for their failures."""

from __future__ import annotations

import shlex
from typing import Protocol

from orchestrator.protocol.errors import OrchestratorError, Unreachable
from orchestrator.protocol.frames import Stream
from orchestrator.transport.ssh_config import Settings

_CONNECT_SECONDS = 5.0
START_SECONDS = 30.0
NO_TERMINAL = "a password can be given only on a terminal"


class Channel(Stream, Protocol):
    def complaint(self) -> str:
        """What the far side wrote to stderr."""


def connect_seconds(settings: Settings) -> float:
    return float(settings.get("connecttimeout") or 0) or _CONNECT_SECONDS


def jump_name(hop: Settings) -> str:
    return f"the jump host {hop.node['host']}"


def no_agent(name: str, complaint: str) -> Unreachable:
    return Unreachable(
        f"No agent started on {name}: {complaint[-500:] or 'it gave no answer'}",
        "Check that `ssh HOST python3 -V` works, and that no login script waits for input.",
    )


def unreachable(name: str, settings: Settings, cause: str) -> Unreachable:
    return Unreachable(
        f"Cannot reach {name} at {settings.hostname} port {settings.port}: {cause}.",
        "Check that it is up, that your VPN is on, and `host` and `port` in the inventory.",
    )


def login_refused(name: str, settings: Settings, detail: str) -> OrchestratorError:
    return OrchestratorError(
        f"{name} refused the login as {settings.user} ({detail}).",
        "Check `user` (on Proxmox, usually root) and `identity_file` in the inventory, or send it your key: "
        f"ssh-copy-id -p {settings.port} {settings.user}@{settings.hostname}",
    )


def unknown_host(name: str, fingerprint: str = "") -> OrchestratorError:
    shown = f" ({fingerprint})" if fingerprint else ""
    return OrchestratorError(
        f"The host key of {name} is not known, so it was not trusted{shown}.",
        "Run the command on a terminal to check and accept it.",
    )


def changed_host(name: str, settings: Settings) -> OrchestratorError:
    forget = shlex.join(["ssh-keygen", "-R", settings.known_as, "-f", settings.known_hosts[0]])
    return OrchestratorError(
        f"The host key of {name} has changed or was revoked. "
        "Someone may be impersonating it, so nothing was sent.",
        f"If it was reinstalled, forget the old key: {forget}",
    )
