"""NVIDIA's device nodes and driver, read from the kernel (so the same on a node and in its containers)."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import stat

from orchestrator.protocol import checks
from orchestrator.protocol.checks import Check
from orchestrator.protocol.files import read_bytes

PASS_UVM = (
    "On the node run `nvidia-modprobe -u -c 0`, pass the device by path "
    "(`pct set {vmid} --devN /dev/nvidia-uvm`, with a free N) in place of any lxc.* lines for it, and "
    "restart the container. To last over reboots, run that modprobe in a unit ordered before "
    "pve-guests.service."
)


def _text(path: str) -> str:
    with contextlib.suppress(OSError):
        return read_bytes(path).decode(errors="replace")
    return ""


def majors(proc: str = "/proc") -> dict[str, int]:
    characters = _text(f"{proc}/devices").partition("Block devices")[0]
    return {name: int(number) for number, name in re.findall(r"^ *(\d+) (\S+)$", characters, re.MULTILINE)}


def driver_version(proc: str = "/proc") -> str | None:
    found = re.search(r"NVRM version:.*?\s(\d{3}\.\d+(?:\.\d+)?)\s", _text(f"{proc}/driver/nvidia/version"))
    return found[1] if found else None


def are_present(dev: str = "/dev") -> bool:
    return bool(glob.glob(f"{dev}/nvidia*"))


def _problem_with(path: str, major: int | None) -> str | None:
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return f"{path} is missing"
    if not stat.S_ISCHR(found.st_mode):
        return f"{path} is a plain file: the device did not exist when the container started"
    if major and os.major(found.st_rdev) != major:
        return f"{path} has the stale major {os.major(found.st_rdev)}, while the driver now uses {major}"
    return None


def _cannot_open(path: str) -> str | None:
    try:
        os.close(os.open(path, os.O_RDWR))
    except OSError as error:
        return f"{path} cannot be opened: {error.strerror}"
    return None


def _fix(path: str, vmid: int | None) -> str:
    if not vmid:
        return (
            "Run `nvidia-smi` and `nvidia-modprobe -u -c 0` as root to make the nodes, and check their modes."
        )
    if path.endswith("/nvidia-uvm"):
        return PASS_UVM.format(vmid=vmid)
    return f"On the node: pct set {vmid} --devN {path},mode=0666 (with a free N), then restart the container."


def check_nodes(vmid: int | None, dev: str = "/dev", proc: str = "/proc") -> Check:
    cards = sorted(glob.glob(f"{dev}/nvidia[0-9]*")) or [f"{dev}/nvidia0"]
    uvm = f"{dev}/nvidia-uvm"
    paths = [*cards, f"{dev}/nvidiactl", uvm]
    problems = {
        path: _problem_with(path, majors(proc).get("nvidia-uvm") if path == uvm else None) for path in paths
    }
    if not any(problems.values()):
        problems = {path: _cannot_open(path) for path in paths[-2:]}
    for path, problem in problems.items():
        if problem:
            return checks.failed("device nodes", problem, _fix(path, vmid))
    return checks.ok("device nodes", " ".join(map(os.path.basename, paths)))
