"""Visits nodes, and works out what the inventory lacks."""

from __future__ import annotations

import copy
import itertools
import os
import re
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from orchestrator.client.setup import FoundTarget
from orchestrator.config.inventory import LOCAL, Inventory, Target, bare_target
from orchestrator.protocol.discoveries import Contents, Discovery, Guest, Member, PythonEnvironment
from orchestrator.protocol.endpoints import Endpoint, endpoint
from orchestrator.protocol.errors import OrchestratorError

if TYPE_CHECKING:
    from orchestrator.config.editing import Value


def _free_name(wanted: str, taken: Collection[str], suffix: object) -> str:
    base = re.sub(r"[^\w.-]+", "-", wanted).strip("-.")[:60] or "unnamed"
    names = itertools.chain([base, f"{base}-{suffix}"], (f"{base}-{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


def _best_environment(contents: Contents | None, *, only_for_torch: bool) -> PythonEnvironment | None:
    """The first that has torch; else the only one there is, unless the system's Python has torch."""
    found = [item for item in contents["environments"] if item["name"].isprintable()] if contents else []
    with_torch = next((item for item in found if item["torch"]), None)
    if contents and contents["system_torch"]:
        return None if only_for_torch else with_torch
    return with_torch or (found[0] if len(found) == 1 and not only_for_torch else None)


def _portable(path: str) -> str:
    home = os.path.expanduser("~")
    return f"~{path.removeprefix(home)}" if path.startswith(f"{home}/") else path


def _entry(node: Endpoint) -> dict[str, Value]:
    """What the inventory has to say of it."""
    return {
        key: _portable(value) if isinstance(value, str) else value
        for key, value in node.items()
        if isinstance(value, str | int) and (key, value) not in endpoint(None).items()
    }


class Explorer:
    """`edits` turn the inventory's file into `inventory`."""

    def __init__(self, inventory: Inventory, ask: Callable[[str, Endpoint], Discovery]) -> None:
        self.inventory = copy.deepcopy(inventory)
        self.edits: list[tuple[list[str], Value]] = []
        self.visited: dict[str, Discovery] = {}
        self.problems: list[str] = []
        self._ask = ask
        self._tried: set[str] = set()
        self._had_targets = list(inventory["targets"])

    def known_as(self, wanted: Endpoint) -> str | None:
        """The node that has this name or address, and agrees with all else that was given."""
        for name, node in self.inventory["nodes"].items():
            listed, given = {**node, "port": node["port"] or 22}, {**wanted, "host": None, "client": None}
            agrees = all(value in (None, listed[key]) for key, value in given.items())
            if name != LOCAL and wanted["host"] in (name, node["host"]) and agrees:
                return name
        return None

    def visit(self, node: Endpoint, known_as: str | None, new_name: str | None = None) -> None:
        """A node, then the rest of its cluster. Only a failure of the first is raised."""
        if known_as in self._tried:
            return
        name = self._enter(node, known_as, new_name)
        found = self.visited[name]
        if found["members"] is None:
            self.problems.append(
                f"Only root can see whether {name} is in a cluster. Run `init` for each node."
            )
        for member in found["members"] or []:
            self._visit_member(member, {**node, "user": found["user"]})

    def _enter(self, node: Endpoint, name: str | None, new_name: str | None = None) -> str:
        self._tried.add(name or "")
        found = self._ask(name or node["host"] or "", node)
        if name is None:
            name = self._same_machine(found, node) if new_name is None else None
        if name is None:
            name = _free_name(new_name or found["name"], self.inventory["nodes"], 2)
            self.inventory["nodes"][name] = node
            self.edits.append((["nodes", name], _entry(node)))
        self.visited[name] = found
        self._tried.add(name)
        return name

    def _same_machine(self, found: Discovery, node: Endpoint) -> str | None:
        """A listed node may be this one under another address, and must not get its targets twice."""
        for name, listed in self.inventory["nodes"].items():
            if name != LOCAL and (name == found["name"] or listed["host"] == node["host"]):
                try:
                    other = self.visited.get(name) or self._ask(name, listed)
                except OrchestratorError:
                    if (listed["host"], listed["port"] or 22) != (node["host"], node["port"] or 22):
                        continue
                    # Its listed login fails, and this one works.
                    for key, value in _entry(node).items():
                        if key != "host":
                            self.edits.append((["nodes", name, key], value))
                            listed[key] = node[key]  # type: ignore[literal-required]
                    return name
                if (other["machine"], other["user"]) == (found["machine"], found["user"]):
                    return name
        return None

    def _listed_member(self, member: Member) -> str | None:
        for name, node in self.inventory["nodes"].items():
            host = node["host"] or ""
            if name in self.visited:
                if self.visited[name]["name"] == member["name"]:
                    return name
            elif host and (host == member["address"] or member["name"] in (name, host.partition(".")[0])):
                return name
        return None

    def _visit_member(self, member: Member, like: Endpoint) -> None:
        """A cluster shares root's keys, so the way into one node is the way into all."""
        name, address = self._listed_member(member), member["address"] or member["name"]
        if (name or member["name"]) in self._tried:
            return
        advice = f"To add it: orchestrator init {like['user']}@{address}"
        try:
            if not member["online"]:
                raise OrchestratorError("It is offline.")
            self._enter(self.inventory["nodes"][name] if name else {**like, "host": address}, name)
        except OrchestratorError as error:
            self._tried.add(name or member["name"])
            problem = f"The cluster's node {member['name']} was not searched. {error.message}"
            self.problems.append(problem if name else f"{problem} {advice}")

    def _has_left(self, target: Target, home: str) -> bool:
        """Whether the cluster of the target's node says that its container is at `home` now."""
        there, vmid = self.visited[home], str(target["place"]["vmid"])
        old_nodes = {self._listed_member(member) for member in there["members"] or []}
        return there["homes"].get(vmid) == there["name"] and target["node"] in old_nodes

    def _merge(self, node: str, guest: Guest) -> FoundTarget:
        targets, contents = self.inventory["targets"], guest["contents"]
        report = FoundTarget(
            name=None,
            hostname=guest["name"],
            node=node,
            vmid=guest["vmid"],
            running=guest["running"],
            gpus=contents["gpus"] if contents else [],
            environments=contents["environments"] if contents else [],
            environment=None,
            action="left out",
            note=guest["left_out"] or (contents["gpu_problem"] if contents else None),
        )
        for name, target in targets.items():
            place = target["place"]
            if place["vmid"] != guest["vmid"] or not (target["node"] == node or self._has_left(target, node)):
                continue
            report.update(
                {"name": name, "action": "kept", "note": contents["gpu_problem"] if contents else None}
            )
            if target["node"] != node:
                report.update({"action": "moved", "note": f"It has moved from {target['node']} to {node}."})
                target["node"] = node
                self.edits.append((["targets", name, "node"], node))
            # One that was stopped when it was added has no environment yet.
            if not (place["venv"] or place["conda"]) and self._choose(name, contents, only_for_torch=True):
                report["action"] = "updated" if report["action"] == "kept" else report["action"]
            report["environment"] = place["venv"] or place["conda"]
        if report["name"] is None and not guest["left_out"]:
            taken = {LOCAL, *targets, *(group for target in targets.values() for group in target["groups"])}
            name = _free_name(guest["name"], taken, guest["vmid"] or node)
            targets[name] = bare_target(name, node)
            targets[name]["place"]["vmid"] = guest["vmid"]
            self.edits.append((["targets", name], {"node": node}))
            if guest["vmid"]:
                self.edits.append((["targets", name, "vmid"], guest["vmid"]))
            chosen = self._choose(name, contents, only_for_torch=False)
            report.update({"name": name, "action": "added", "environment": chosen})
            if not guest["running"]:
                report["note"] = "It is stopped. Start it and run `init` again to find its environment."
        return report

    def _choose(self, target: str, contents: Contents | None, *, only_for_torch: bool) -> str | None:
        if best := _best_environment(contents, only_for_torch=only_for_torch):
            self.inventory["targets"][target]["place"][best["kind"]] = best["name"].strip()
            self.edits.append((["targets", target, best["kind"]], best["name"].strip()))
        return best["name"] if best else None

    def _report_missing(self) -> None:
        for name, target in self.inventory["targets"].items():
            found, vmid = self.visited.get(target["node"]), target["place"]["vmid"]
            if found and vmid and all(guest["vmid"] != vmid for guest in found["guests"]):
                home = found["homes"].get(str(vmid))
                where = f"is now on {home}, which was not searched" if home else f"is not on {target['node']}"
                self.problems.append(
                    f"Container {vmid} of the target {name} {where}. Its entry was left alone."
                )

    def merge(self) -> list[FoundTarget]:
        reports = [
            self._merge(node, guest) for node, found in self.visited.items() for guest in found["guests"]
        ]
        self._report_missing()
        added = [report for report in reports if report["action"] == "added"]
        if added and self.inventory["default"] is None and len(self._had_targets) < 2:
            best = max(added, key=lambda new: (len(new["gpus"]), new["running"], bool(new["environment"])))
            # An only target was the default without saying so, and stays it.
            default = self.inventory["default"] = next(iter(self._had_targets), best["name"] or LOCAL)
            self.edits.insert(0, (["default"], default))
        return reports
