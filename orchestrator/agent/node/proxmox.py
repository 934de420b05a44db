"""What the node's own tools and files say about its containers."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
import shutil
import subprocess
from typing import Any, NamedTuple

from orchestrator.protocol.errors import ContainerDown, OrchestratorError
from orchestrator.protocol.files import read_bytes, read_json
from orchestrator.protocol.shipping import python_problem

# pct runs in Perl's taint mode and hands its environment on to the container, so it gets nothing else.
PCT_ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}


class Listed(NamedTuple):
    vmid: int
    running: bool
    name: str


def _program() -> str | None:
    return shutil.which("pct", path=PCT_ENVIRONMENT["PATH"])


def is_installed() -> bool:
    return _program() is not None


def pct(*arguments: str) -> list[str]:
    program = _program()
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


def containers() -> list[Listed]:
    """The Lock column is mostly blank, and may overflow, so only the ends of a line are of use."""
    rows = [line.split() for line in run_pct("list").splitlines()]
    return [Listed(int(row[0]), row[1] == "running", row[-1]) for row in rows if row and row[0].isdigit()]


def is_running(vmid: int) -> bool:
    return run_pct("status", str(vmid)).split() != ["status:", "stopped"]


def is_stopped(vmid: int) -> bool:
    """True only if pct says so, or says that this node has no such container."""
    try:
        return not is_running(vmid)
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
    # Not any line of sudo's: it also warns, as about a host name that it cannot resolve, and goes on.
    if re.search(r"sudo: .*(password|terminal|tty)|sudoers|not allowed to execute", complaint):
        return ContainerDown(
            "This user may not run `sudo -n pct` on the node.",
            "Log in as root, or add to sudoers: USER ALL=(root) NOPASSWD: /usr/sbin/pct",
        )
    if problem := python_problem(complaint, f"Container {vmid}"):
        return ContainerDown(*problem)
    if lock := re.search(r"CT is locked \((.*)\)", complaint):
        return ContainerDown(
            f"Container {vmid} is locked by Proxmox ({lock[1]}).",
            f"Wait for that task. If it is long over, on the node: pct unlock {vmid}",
        )
    if "did not stop" in complaint:
        return ContainerDown(f"Container {vmid} did not shut down.", "--force kills what is left in it.")
    if device := re.search(r"Device (/dev/nvidia\S*) does not exist", complaint):
        return ContainerDown(
            f"Container {vmid} cannot start, since the node has no {device[1]}.",
            "The driver makes it on first use. On the node: nvidia-smi && nvidia-modprobe -u -c 0",
        )
    said = complaint[-500:] or "it gave no answer; the container may be frozen"
    if not vmid:
        return ContainerDown(f"`{doing}` failed: {said}", f"Try `{doing}` on the node.")
    return ContainerDown(
        f"`{doing}` failed for container {vmid}: {said}", f"Try `pct status {vmid}` on the node."
    )


def cluster_file(name: str) -> dict[str, Any] | None:
    """None for any user but root."""
    try:
        document: dict[str, Any] = read_json(f"/etc/pve/{name}", {})
    except PermissionError:
        return None
    return document


def guests() -> dict[str, dict[str, str]]:
    """The whole cluster's containers and virtual machines, each with its `node` and `type`."""
    return dict((cluster_file(".vmlist") or {}).get("ids", {}))


def _not_here(vmid: int) -> NotHere:
    guest = guests().get(str(vmid), {})
    if guest.get("type") == "qemu":
        return NotHere(f"{vmid} is a virtual machine.", "List it as a node of its own, and leave `vmid` out.")
    if guest:
        return NotHere(
            f"Container {vmid} is now on the node {guest['node']}.",
            "Change the target's `node` in the inventory; `orchestrator init HOST` does that.",
        )
    return NotHere(
        f"The node has no container {vmid}.",
        "Correct `vmid`, or `node` if it has moved; `orchestrator init HOST` lists them.",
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
    """The live part of a container's config, without pending changes and snapshots."""
    with contextlib.suppress(OSError, OrchestratorError):
        if vmid and os.getuid():  # only root may read the file
            return run_pct("config", str(vmid), "--current", "1")
        return read_bytes(f"/etc/pve/lxc/{vmid}.conf").decode(errors="replace").partition("\n[")[0]
    return ""


# Every launch asks, and must not wait for pct each time.
_remembered_configuration = functools.cache(configuration)


def passes_gpu(config: str) -> bool:
    return bool(re.search(r"^(dev\d+|lxc\.(mount\.entry|hook\.mount)) *[:=].*nvidia", config, re.MULTILINE))


def is_template(config: str) -> bool:
    return bool(re.search(r"^template: *1", config, re.MULTILINE))


def cpu_limit(vmid: int | None) -> int | None:
    """The quota sits on a cgroup above the container's, where it cannot see it."""
    config = _remembered_configuration(vmid) if os.getuid() else configuration(vmid)
    found = re.search(r"^cpulimit: *([\d.]+)", config, re.MULTILINE)
    return (math.ceil(float(found[1])) or None) if found else None


def container_of(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        if found := re.search(rb"/lxc(?:/|\.payload\.)(\d+)", read_bytes(f"/proc/{pid}/cgroup")):
            return int(found[1])
    return None
