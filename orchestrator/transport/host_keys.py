"""Host keys, looked up by `ssh-keygen`, which knows hashed names, wildcards and markers."""

from __future__ import annotations

import base64
import hashlib
import os
import subprocess
from typing import NamedTuple

from orchestrator.transport import session
from orchestrator.transport.askpass import is_yes
from orchestrator.transport.connector import Ask
from orchestrator.transport.ssh_config import Settings


class KnownKey(NamedTuple):
    marker: str  # "", "@revoked" or "@cert-authority"
    kind: str
    blob: str


def known(settings: Settings, host: str | None = None) -> list[KnownKey]:
    keys = []
    for path in filter(os.path.isfile, [*settings.known_hosts, *settings.shared_known_hosts]):
        argv = ["ssh-keygen", "-F", host or settings.known_as, "-f", path]
        for line in subprocess.run(
            argv, capture_output=True, text=True, errors="replace"
        ).stdout.splitlines():
            fields = line.split() if line.startswith("@") else ["", *line.split()]
            if len(fields) >= 4 and not line.startswith("#"):
                keys.append(KnownKey(fields[0], fields[2], fields[3]))
    return keys


def verify(name: str, settings: Settings, keys: list[KnownKey], offered: KnownKey, ask: Ask) -> None:
    """Raises unless the key is known or the user accepts it. No setting lets a changed key through."""
    if offered._replace(marker="@revoked") in keys:
        raise session.changed_host(name, settings)
    if offered in keys:
        return
    if any(not key.marker for key in keys):
        raise session.changed_host(name, settings)
    # Like ssh, take a key that is listed for the host without its port.
    portless = known(settings, settings.get("hostkeyalias") or settings.hostname)
    if offered in portless and offered._replace(marker="@revoked") not in portless:
        return
    checksum = base64.b64encode(hashlib.sha256(base64.b64decode(offered.blob)).digest()).decode().rstrip("=")
    fingerprint = f"{offered.kind} SHA256:{checksum}"
    family = offered.kind.removeprefix("ssh-").partition("-")[0]
    answer = ask(
        f"{name} ({settings.known_as}) is new to this machine. Its host key is\n  {fingerprint}\n"
        f"To compare, run on its console: ssh-keygen -lf /etc/ssh/ssh_host_{family}_key.pub\n"
        "Trust it? (yes/no) ",
        False,
    )
    if not is_yes(answer):
        raise session.unknown_host(name, fingerprint)
    _remember(settings, offered)


def make_room(settings: Settings) -> None:
    """Readies known_hosts for a new line. OpenSSH 9.2 would join it to a last line that has no end."""
    os.makedirs(os.path.dirname(settings.known_hosts[0]), 0o700, exist_ok=True)
    with open(settings.known_hosts[0], "a+b") as file:
        if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
            file.write(b"\n")


def _remember(settings: Settings, key: KnownKey) -> None:
    host = settings.known_as
    if settings.get("hashknownhosts") == "yes":
        from paramiko import HostKeys

        host = HostKeys.hash_host(host)
    make_room(settings)
    with open(settings.known_hosts[0], "a") as file:
        file.write(f"{host} {key.kind} {key.blob}\n")
