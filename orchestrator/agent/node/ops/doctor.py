"""The checks that only the node can make."""

from __future__ import annotations

import contextlib
import os
import platform
import re

from orchestrator.agent import devices
from orchestrator.agent.container import resources
from orchestrator.agent.node import proxmox
from orchestrator.agent.node.node import Node
from orchestrator.protocol import checks
from orchestrator.protocol.checks import Check
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.records import Place
from orchestrator.protocol.server import operation
from orchestrator.protocol.units import format_size


def _passthrough(vmid: int) -> list[Check]:
    """The older way of passing devices notes a major number, and nvidia-uvm's changes between boots."""
    config, major = proxmox.configuration(vmid), devices.majors().get("nvidia-uvm")
    allowed = re.findall(r"^lxc\.cgroup2?\.devices\.allow\s*[:=]\s*[ac] ?(\d*)", config, re.MULTILINE)
    if (
        major
        and re.search(r"^lxc\.mount\.entry.*nvidia-uvm", config, re.MULTILINE)
        and not {"", str(major)} & set(allowed)
    ):
        detail = (
            f"nvidia-uvm now has major {major}, but the container's config allows only "
            f"{', '.join(allowed) or 'none'}"
        )
        return [checks.failed("passthrough", detail, devices.PASS_UVM.format(vmid=vmid))]
    return []


@operation
def node(node: Node, place: Place) -> list[Check]:
    way_in = "ssh" if "SSH_CONNECTION" in os.environ else "machine"
    found = [checks.ok(way_in, f"{platform.node()}, Python {platform.python_version()}")]
    free, low = resources.disk(node.state.path)
    if low:
        detail = f"{format_size(free)} free in {node.state.path}"
        found.append(checks.failed("node disk", detail, "Free some space: the queue lives there."))
    found += [
        checks.warning("records", f"{path} is damaged", "Mend or delete it.")
        for path in node.state.runs.unreadable()
    ]
    with contextlib.suppress(FileNotFoundError), open(node.scheduler_log, errors="replace") as log:
        if refused := [line for line in log if "the webhook did not take" in line]:
            found.append(
                checks.warning("notifications", refused[-1].strip(), "Check `notify` in the inventory.")
            )
    if vmid := place["vmid"]:
        layer = "pct"
        try:
            found.append(checks.ok(layer, " ".join(proxmox.pct())))
            layer = "container"
            node.containers.peer(vmid, insist=True)
            found += [checks.ok(layer, f"{vmid} is running"), *_passthrough(vmid)]
        except OrchestratorError as error:
            found.append(checks.failed_with(layer, error))
    return found
