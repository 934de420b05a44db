"""Finding a node's containers, and starting and stopping them."""

from __future__ import annotations

import contextlib
import os
import pwd
import socket
import time

from orchestrator.agent import nvidia
from orchestrator.agent.main import CODE_ROOT
from orchestrator.agent.node import lifecycle, proxmox
from orchestrator.agent.node.node import Node
from orchestrator.protocol.discoveries import Contents, Discovery, Guest, Member
from orchestrator.protocol.errors import ContainerDown, OrchestratorError
from orchestrator.protocol.parallel import all_of
from orchestrator.protocol.records import Place, Record, is_underway, place_of
from orchestrator.protocol.server import operation
from orchestrator.protocol.shapes import conform

_ANSWER_SECONDS = 30.0
_CHANGE_SECONDS = 120.0
_MAX_LISTED = 64


def _look_inside(node: Node, blank: Place, guest: Guest) -> None:
    try:
        place: Place = {**blank, "vmid": guest["vmid"]}
        reply = node.containers.call(place, "setup.contents", insist=True, timeout=_ANSWER_SECONDS)
        contents = guest["contents"] = conform(reply.result, Contents)
        del contents["environments"][_MAX_LISTED:], contents["gpus"][_MAX_LISTED:]
    except OrchestratorError as error:
        guest["left_out"] = f"{error.message} {error.hint}".strip()


def _containers(everything: bool) -> list[Guest]:
    listed = proxmox.containers()
    configs = [proxmox.configuration(found.vmid) for found in listed]
    only_gpus = not everything and any(map(proxmox.passes_gpu, configs))
    guests = []
    for found, config in zip(listed, configs):
        left_out = None
        if proxmox.is_template(config):
            left_out = "It is a template."
        elif only_gpus and not proxmox.passes_gpu(config):
            left_out = "It has no GPU; --all adds it."
        guests.append(
            Guest(vmid=found.vmid, name=found.name, running=found.running, left_out=left_out, contents=None)
        )
    return guests


@operation
def discover(node: Node, blank: Place, everything: bool) -> Discovery:
    """Containers without a GPU are not entered where others have one: they are somebody's services."""
    cluster = proxmox.cluster_file(".members") if proxmox.is_installed() else {}
    name = (cluster or {}).get("nodename") or socket.gethostname().partition(".")[0]
    guests = (
        _containers(everything)
        if proxmox.is_installed()
        else [Guest(vmid=None, name=name, running=True, left_out=None, contents=None)]
    )
    entered = [guest for guest in guests if guest["running"] and not guest["left_out"]]
    all_of(lambda guest: _look_inside(node, blank, guest), entered)
    members = [
        Member(name=other, address=entry.get("ip"), online=bool(entry.get("online")))
        for other, entry in sorted((cluster or {}).get("nodelist", {}).items())
        if other != name
    ]
    return Discovery(
        name=name,
        machine=f"{name} {os.stat(CODE_ROOT).st_mtime_ns}",  # when this version arrived
        user=pwd.getpwuid(os.getuid()).pw_name,
        guests=guests,
        members=None if cluster is None else members,
        homes={vmid: guest["node"] for vmid, guest in proxmox.guests().items() if guest["type"] == "lxc"},
    )


def _await(vmid: int, running: bool) -> None:
    """For a container under high availability, pct only files a request."""
    deadline = time.monotonic() + _CHANGE_SECONDS
    while proxmox.is_running(vmid) != running:
        if time.monotonic() > deadline:
            raise OrchestratorError(
                f"Container {vmid} did not {'start' if running else 'stop'} in {_CHANGE_SECONDS:.0f} s.",
                "Look at the node's task log.",
            )
        time.sleep(2)


@operation
def start(node: Node, vmid: int) -> None:
    if not proxmox.is_running(vmid):
        proxmox.run_pct("start", str(vmid), timeout=_CHANGE_SECONDS)
        _await(vmid, running=True)


def _underway(node: Node, vmid: int) -> list[Record]:
    return [run for run in node.state.runs.active() if is_underway(run) and place_of(run)["vmid"] == vmid]


def _refuse_under_runs(target: str, runs: list[str]) -> None:
    if runs:
        raise OrchestratorError(
            f"{target} was not stopped, since it has runs under way: {', '.join(runs[:10])}.",
            "Wait for them, or end each with `orchestrator stop RUN`.",
        )


def _refuse_under_strangers(node: Node, place: Place) -> None:
    """Jobs that our records know nothing of: another login's runs, and GPU work started by hand."""
    with contextlib.suppress(ContainerDown):  # without an agent, it has no runs either
        reply = node.containers.call(place, "setup.live_runs", insist=True, timeout=_ANSWER_SECONDS)
        if runs := conform(reply.result, list[str]):
            raise OrchestratorError(
                f"{place['target']} was not stopped, since another login has runs there: "
                f"{', '.join(run[:20] for run in runs[:10])}.",
                "Ask their owner, or add --force.",
            )
    on_gpus = []
    with contextlib.suppress(OrchestratorError):  # a broken driver is a reason to restart, not to refuse
        on_gpus = nvidia.processes()
    for process in on_gpus:
        if proxmox.container_of(process.pid) == place["vmid"]:
            raise OrchestratorError(
                f"{place['target']} was not stopped, since {process.name} is using a GPU in it.",
                "End that, or add --force.",
            )


@operation
def stop(node: Node, place: Place, force: bool) -> None:
    vmid = place["vmid"]
    assert vmid
    if not proxmox.is_running(vmid):
        return
    for run in _underway(node, vmid):
        with contextlib.suppress(ContainerDown):
            lifecycle.observe(node, run, insist=True)  # it may have ended a moment ago
    # Held to the end, so that the queue launches nothing into a container that is going down.
    with node.state.lock():
        _refuse_under_runs(place["target"], [run["id"] for run in _underway(node, vmid)])
        if not force:
            _refuse_under_strangers(node, place)
        proxmox.run_pct("shutdown", str(vmid), "--forceStop", str(int(force)), timeout=_CHANGE_SECONDS)
        _await(vmid, running=False)
