"""`init`, `targets start` and `targets stop`."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from orchestrator.client.fleet import Fleet, TargetReport
from orchestrator.client.links import Links
from orchestrator.config import inventory as inventories
from orchestrator.config.inventory import LOCAL, Inventory
from orchestrator.protocol.discoveries import Discovery, PythonEnvironment
from orchestrator.protocol.endpoints import Endpoint
from orchestrator.protocol.errors import OrchestratorError, UsageError
from orchestrator.protocol.files import write_atomically
from orchestrator.protocol.parallel import all_of

if TYPE_CHECKING:
    from orchestrator.config.editing import Value

_NEW_FILE = (
    b"# pct-orchestrator's nodes and targets. `orchestrator init` adds to this file and keeps your edits.\n"
)


class FoundTarget(TypedDict):
    name: str | None  # in the inventory
    hostname: str
    node: str
    vmid: int | None
    running: bool
    gpus: list[str]
    environments: list[PythonEnvironment]
    environment: str | None  # the one that its runs get
    action: Literal["added", "kept", "updated", "moved", "left out"]
    note: str | None


class Initialized(TypedDict):
    inventory: str
    changed: bool  # with `dry_run`, whether it would be
    default: str | None
    nodes: list[str]
    targets: list[FoundTarget]
    problems: list[str]


def _edited(data: bytes, path: str, edits: Sequence[tuple[list[str], Value]], expected: Inventory) -> bytes:
    """The new file, if it reads back as exactly what was meant."""
    import yaml

    from orchestrator.config import editing, inventory_file

    editor = editing.Editor(data)
    with contextlib.suppress(editing.NotEditable, yaml.YAMLError, UsageError):
        for keys, value in edits:
            editor.set(keys, value)
        if inventory_file.parse(editor.data(), path) == expected:
            return editor.data()
    fresh = editing.Editor(b"")
    for keys, value in edits:
        fresh.set(keys, value)
    raise OrchestratorError(
        f"{path} was left as it is: its aliases or layout allow no safe edit.",
        f"Merge this into it by hand:\n{fresh.data().decode().rstrip()}",
    )


def _save(path: str, data: bytes) -> None:
    path = os.path.realpath(path)  # it may be a link into someone's dotfiles
    os.makedirs(os.path.dirname(path), exist_ok=True)
    write_atomically(path, data, mode=stat.S_IMODE(os.stat(path).st_mode) if os.path.exists(path) else 0o600)


class Setup(Fleet):
    def init(
        self,
        host: str | None = None,
        *,
        name: str | None = None,
        user: str | None = None,
        port: int | None = None,
        identity_file: str | None = None,
        known_hosts: str | None = None,
        ssh_config: str | None = None,
        client: Literal["paramiko", "openssh"] = "paramiko",
        all: bool = False,
        dry_run: bool = False,
    ) -> Initialized:
        """Merges the containers of a node and its cluster, or else of every listed node, into the inventory.

        Where some containers have GPUs, the others are left out unless `all` is set.
        """
        from orchestrator.client.discovery import Explorer
        from orchestrator.config import document, inventory_file

        path = self.inventory_path or inventories.user_file()

        def read() -> bytes:
            return document.read_file(path) if os.path.exists(path) else _NEW_FILE

        before = read()
        explorer = Explorer(
            inventory_file.parse(before, path), lambda label, node: self._discover(label, node, all)
        )
        nodes = explorer.inventory["nodes"]
        if host is not None:
            files = {"identity_file": identity_file, "known_hosts": known_hosts, "ssh_config": ssh_config}
            wanted = self._endpoint(host, {"user": user, "port": port, "client": client}, files)
            known = explorer.known_as(wanted)
            explorer.visit(nodes[known] if known else wanted, known, name)
        elif listed := [node for node in nodes if node != LOCAL]:
            failures = []
            for node in listed:
                try:
                    explorer.visit(nodes[node], node)
                except OrchestratorError as error:
                    failures.append(error)
            if not explorer.visited:
                raise failures[0]
            explorer.problems += [f"{failure.message} {failure.hint}" for failure in failures]
        else:
            raise UsageError(
                "The inventory has no node yet.", "Name one: orchestrator init root@pve1.example"
            )
        found = explorer.merge()
        after = _edited(before, path, explorer.edits, explorer.inventory)
        if explorer.edits and not dry_run:
            if read() != before:
                raise OrchestratorError(
                    f"{path} was edited meanwhile, so it was left alone.", "Run `init` again."
                )
            _save(path, after)
            self.close()
            self.inventory_path = path
            for cached in ("inventory", "_links"):
                self.__dict__.pop(cached, None)
        return Initialized(
            inventory=path,
            changed=bool(explorer.edits),
            default=explorer.inventory["default"],
            nodes=list(explorer.visited),
            targets=found,
            problems=explorer.problems,
        )

    def _endpoint(self, host: str, settings: dict[str, Any], files: dict[str, str | None]) -> Endpoint:
        from orchestrator.config.inventory_file import split_address

        try:
            node: Any = split_address(host.strip())
        except ValueError as error:
            raise UsageError(f"{error}.", "Give the name that you would give to ssh.") from None
        paths = {key: os.path.join(self.cwd, os.path.expanduser(path)) for key, path in files.items() if path}
        node.update({key: value for key, value in settings.items() if value})
        node.update({key: os.path.normpath(path) for key, path in paths.items()})
        return node  # type: ignore[no-any-return]

    def _discover(self, name: str, node: Endpoint, everything: bool) -> Discovery:
        arguments = {"blank": inventories.bare_target(name, name)["place"], "everything": everything}
        with contextlib.closing(Links({name: node}, self.home, self.reporter)) as links:
            found: Discovery = links.call(name, "setup.discover", arguments).result
        return found

    def _containers_of(self, name: str) -> list[inventories.Target]:
        targets = self._targets(name)
        for target in targets:
            if target["place"]["vmid"] is None:
                raise UsageError(
                    f"{target['place']['target']} is a whole machine, not a container.",
                    "Only a target with a `vmid` can be started or stopped.",
                )
        return list({(target["node"], target["place"]["vmid"]): target for target in targets}.values())

    def start_target(self, target: str) -> list[TargetReport]:
        """Starts a target's container, or those of a group. One that runs already is left alone."""
        all_of(
            lambda found: self._ask_node(found["node"], "setup.start", vmid=found["place"]["vmid"]),
            self._containers_of(target),
        )
        return self.targets(target)

    def stop_target(self, target: str, *, force: bool = False) -> list[TargetReport]:
        """Shuts containers down, but never under a run of this login's queue.

        `force` passes over other logins' runs and GPU work started by hand, and kills a container that hangs.
        """
        for found in self._containers_of(target):
            self._ask_node(found["node"], "setup.stop", place=found["place"], force=force)
        return self.targets(target)
