"""How a node is reached, as the inventory gives it. What it leaves out comes from the SSH configuration."""

from __future__ import annotations

from typing import Literal, TypedDict


class Endpoint(TypedDict):
    host: str | None  # None for this machine
    user: str | None
    port: int | None
    identity_file: str | None
    known_hosts: str | None
    ssh_config: str | None
    client: Literal["paramiko", "openssh"]


def endpoint(host: str | None) -> Endpoint:
    return Endpoint(
        host=host,
        user=None,
        port=None,
        identity_file=None,
        known_hosts=None,
        ssh_config=None,
        client="paramiko",
    )
