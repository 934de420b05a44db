"""What the node's own tools and files say about its containers."""

from __future__ import annotations

import contextlib
import math
import os
import re
import shutil
import subprocess

from orchestrator.protocol.errors import ContainerDown, OrchestratorError
from orchestrator.protocol.files import read_bytes, read_json
from orchestrator.protocol.shipping import python_problem

# pct runs in Perl's taint mode and hands its environment on to the container, so it gets nothing else.
PCT_ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}


def pct(*arguments: str) -> list[str]:
    program = shutil.which("pct", path=PCT_ENVIRONMENT["PATH"])
    if program is None:
        raise ContainerDown(
            "The node has no `pct`, so it is not a Proxmox VE node.",
            "Correct `host`, or remove `vmid` from the target to run on that machine itself.",
        )
    if os.getuid() == 0:
        return [program, *arguments]
    if not shutil.which("sudo", path=PCT_ENVIRONMENT["PATH"]):
        raise ContainerDown("`pct` needs root, and the node has no sudo.", "Log in as root, or install sudo.")
    return ["sudo", "-n", program, *arguments]


def run_pct(*arguments: str, timeout: float = 30) -> str:
    try:
        done = subprocess.run(
            pct(*arguments),
            capture_output=True,
            text=True,
            errors="replace",
            env=PCT_ENVIRONMENT,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise OrchestratorError(f"`pct {arguments[0]}` gave no answer in {timeout:.0f} s.") from None
    if done.returncode:
        raise explain(done.stderr.strip(), int(arguments[1]) if arguments[1:] else 0, f"pct {arguments[0]}")
    return done.stdout


def is_stopped(vmid: int) -> bool:
    """True only if pct says so, or says that this node has no such container."""
    try:
        return run_pct("status", str(vmid)).split() == ["status:", "stopped"]
    except OrchestratorError as error:
        return isinstance(error, NotHere)


class NotHere(ContainerDown):
    pass


def explain(complaint: str, vmid: int, doing: str = "pct exec") -> ContainerDown:
    """Goes by the text: pct's exit codes collide with those of the command."""
    if "not running" in complaint or "Failed to get init pid" in complaint:
        return ContainerDown(
            f"Container {vmid} is stopped.", "Start it: `orchestrator targets start TARGET`."
        )
    if re.search(r"Configuration file .* does not exist", complaint):
        return _not_here(vmid)
    if complaint.startswith("sudo:") or "sudoers" in complaint or "not allowed to execute" in complaint:
        return ContainerDown(
            "This user may not run `sudo -n pct` on the node.",
            "Log in as root, or add to sudoers: USER ALL=(root) NOPASSWD: /usr/sbin/pct",
        )
    if problem := python_problem(complaint, f"Container {vmid}"):
        return ContainerDown(*problem)
    return ContainerDown(
        f"`{doing}` failed for container {vmid}: {complaint[-500:] or 'it gave no answer; the container may be frozen'}",
        f"Try `pct status {vmid}` on the node.",
    )


def _not_here(vmid: int) -> NotHere:
    guest = {}
    with contextlib.suppress(PermissionError):
        guest = read_json("/etc/pve/.vmlist", {}).get("ids", {}).get(str(vmid), {})
    if guest.get("type") == "qemu":
        return NotHere(f"{vmid} is a virtual machine.", "List it as a node of its own, and leave `vmid` out.")
    if guest:
        return NotHere(
            f"Container {vmid} is now on the node {guest['node']}.",
            "Change the target's `node` in the inventory; `orchestrator init HOST` does that.",
        )
    return NotHere(
        f"The node has no container {vmid}.", "Correct `vmid`; `orchestrator init HOST` lists them."
    )


def running_containers() -> frozenset[str]:
    """A value that changes when any container starts or stops, read without running pct."""
    with contextlib.suppress(FileNotFoundError):
        sockets = re.findall(
            r" 00010000 \w+ \w+ +(\d+ @\S*/command)", read_bytes("/proc/net/unix").decode("latin-1")
        )
        return frozenset(sockets)
    return frozenset()


def configuration(vmid: int | None) -> str:
    """The live part of a container's config, without pending changes and snapshots. Only root may read it."""
    with contextlib.suppress(OSError):
        return read_bytes(f"/etc/pve/lxc/{vmid}.conf").decode(errors="replace").partition("\n[")[0]
    return ""


def cpu_limit(vmid: int | None) -> int | None:
    """The quota sits on a cgroup above the container's, where it cannot see it."""
    found = re.search(r"^cpulimit: *([\d.]+)", configuration(vmid), re.MULTILINE)
    return (math.ceil(float(found[1])) or None) if found else None


def container_of(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        if found := re.search(rb"/lxc(?:/|\.payload\.)(\d+)", read_bytes(f"/proc/{pid}/cgroup")):
            return int(found[1])
    return None
