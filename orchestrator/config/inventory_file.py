"""The format of inventory.yaml."""

from __future__ import annotations

import os
import posixpath
import re
import urllib.parse
from typing import Literal, get_args

from orchestrator.config import document, options
from orchestrator.config.document import Item, likely
from orchestrator.config.inventory import LOCAL, Inventory, Target, bare_target, empty
from orchestrator.protocol.batches import Event, Webhook
from orchestrator.protocol.endpoints import Endpoint, endpoint

_NODE_KEYS = ("host", "user", "port", "identity_file", "known_hosts", "ssh_config", "client")
_TARGET_KEYS = ("node", "vmid", "venv", "conda", "env", "links", "runs_dir", "default_gpus", "groups")
_CLIENTS: tuple[Literal["paramiko", "openssh"], ...] = ("paramiko", "openssh")
_FORMATS: tuple[Literal["ntfy", "slack", "discord", "json"], ...] = ("ntfy", "slack", "discord", "json")


def split_address(address: str) -> Endpoint:
    """From `host`, `user@host`, `host:port` or `[v6]:port`, as people type it for ssh. Raises ValueError."""
    user, _, host = address.removeprefix("ssh://").rstrip("/").rpartition("@")
    port = None
    if found := re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::(\d+))?", host):
        host, port = found[1] or found[2], int(found[3]) if found[3] else None
    if not re.fullmatch(r"[\w.:%][\w.:%+-]*", host) or (port is not None and not 0 < port < 65536):
        raise ValueError(f"{address!r} is not a host name, an address or an SSH alias")
    return {**endpoint(host), "user": user or None, "port": port}


def _node(name: str, item: Item, folder: str) -> Endpoint:
    fields = item.fields(_NODE_KEYS) if item.is_mapping or item.is_null else {"host": item}
    try:
        node = split_address(fields["host"].word() if "host" in fields else name)
    except ValueError as error:
        host = fields.get("host", item)
        raise host.error(f"{error}.", "Give the name that you would give to ssh.") from None
    if "user" in fields:
        node["user"] = fields["user"].word()
    if "port" in fields:
        node["port"] = fields["port"].integer(1, 65535)
    for key in ("identity_file", "known_hosts", "ssh_config"):
        if key in fields:
            node[key] = os.path.join(folder, os.path.expanduser(fields[key].word()))
    if "client" in fields:
        node["client"] = fields["client"].choice(_CLIENTS)
    return node


def _links(item: Item) -> dict[str, str]:
    links = {}
    for name, target in item.entries().items():
        path = posixpath.normpath(name)
        if path.startswith("/") or path.split("/")[0] in (".", ".."):
            raise target.error(
                f"The link {name!r} would not be inside the working folder.", "Use a name such as `data`."
            )
        if not target.word().startswith(("/", "~")):
            raise target.error(
                f"The link {name!r} must point to a full path on the target.", "Start it with / or ~."
            )
        links[path] = target.word()
    return links


def _target(name: str, item: Item, nodes: list[str]) -> Target:
    fields = item.fields(_TARGET_KEYS)
    if "node" in fields:
        node = fields["node"].word()
        if node not in nodes:
            raise fields["node"].error(f"There is no node {node!r} under `nodes`.", likely(node, nodes))
    elif name == LOCAL:
        node = LOCAL
    else:
        raise item.error(f"The target {name!r} has no `node`.", f"Add one of: {', '.join(nodes)}.")
    target = bare_target(name, node)
    place = target["place"]
    if "vmid" in fields:
        place["vmid"] = fields["vmid"].integer(100, 999_999_999)
    elif empty_key := next((value for key, value in item.entries().items() if key.lower() == "vmid"), None):
        # Taking this for "no container" would run the job on the node itself, as root.
        raise empty_key.error(
            "`vmid` is empty.", "Give the container's number, or remove the line to use the node itself."
        )
    for key in ("venv", "conda", "runs_dir"):
        if key in fields:
            place[key] = fields[key].word()
    if place["venv"] and place["conda"]:
        raise fields["conda"].error(f"The target {name!r} has both `venv` and `conda`.", "Keep one.")
    if "env" in fields:
        place["env"] = options.environment(fields["env"])
    if "links" in fields:
        place["links"] = _links(fields["links"])
    if "default_gpus" in fields:
        place["gpus"] = options.gpus(fields["default_gpus"])
    target["groups"] = [group.word() for group in fields["groups"].words()] if "groups" in fields else []
    return target


def _web_host(url: str) -> str | None:
    try:
        parts = urllib.parse.urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.port != 0 and not re.search(r"\s", url)
    except ValueError:
        return None
    return parts.hostname if sound else None


def _webhook(item: Item) -> Webhook:
    fields = item.fields(("url", "events", "format")) if item.is_mapping else {"url": item}
    url = fields["url"].word() if "url" in fields else ""
    if not (host := _web_host(url)):
        raise fields.get("url", item).error("`notify` needs a `url` that starts with https:// or http://.")
    if "format" in fields:
        style = fields["format"].choice(_FORMATS)
    else:
        style = next((known for known in _FORMATS if known in host), "json")
    events: list[Event] = ["failed", "alert", "sweep-finished"]
    if "events" in fields:
        events = [event.choice(get_args(Event)) for event in fields["events"].words()]
    return Webhook(url=url, events=events, format=style)


def parse(data: bytes, path: str) -> Inventory:
    fields = document.parse(data, path, "the inventory").fields(
        ("default", "nodes", "targets", "notify", "max_snapshot_mb")
    )
    inventory, folder = empty(path), os.path.dirname(path)
    nodes = fields["nodes"].entries() if "nodes" in fields else {}
    for name, item in nodes.items():
        if name == LOCAL:
            raise item.error("The node name `local` means this machine.", "Choose another.")
        inventory["nodes"][name] = _node(name, item, folder)
    listed = fields["targets"].entries() if "targets" in fields else {}
    inventory["targets"] = {
        name: _target(name, item, list(inventory["nodes"])) for name, item in listed.items()
    }
    groups = {group for target in inventory["targets"].values() for group in target["groups"]}
    if clashes := sorted(groups & {LOCAL, *listed}):
        item = listed.get(clashes[0], fields["targets"])
        raise item.error(f"{clashes[0]!r} is both a target and a group.", "Rename one.")
    if "default" in fields:
        default = inventory["default"] = fields["default"].word()
        if default not in (known := [*listed, *sorted(groups), LOCAL]):
            raise fields["default"].error(
                f"The default {default!r} is not a target or a group.", likely(default, known)
            )
    if "notify" in fields:
        inventory["notify"] = _webhook(fields["notify"])
    if "max_snapshot_mb" in fields:
        inventory["max_snapshot_mb"] = fields["max_snapshot_mb"].integer(1, 100_000)
    return inventory
