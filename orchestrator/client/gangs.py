"""A job that spans containers: one run in each, joined by torchrun. Loaded only when there is one."""

from __future__ import annotations

import copy
import ipaddress
import os
import queue
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypedDict

from orchestrator.client.base import Base
from orchestrator.client.submissions import Detached
from orchestrator.config.inventory import Target
from orchestrator.config.run_options import RunOptions
from orchestrator.protocol import verdicts
from orchestrator.protocol.batches import Step, Submission, derived_id
from orchestrator.protocol.errors import OrchestratorError, UsageError
from orchestrator.protocol.parallel import all_of, each, in_background
from orchestrator.protocol.records import GRACE_SECONDS, Gang, Record, new_id
from orchestrator.protocol.shapes import conform
from orchestrator.protocol.views import Run

if TYPE_CHECKING:
    from orchestrator.client.runs import Output, Runs

_MAX_MEMBERS = 64
_STOPPED_FOR_ANOTHER = 143
_MAX_LINE_BYTES = 1 << 16
Member = tuple[str, str]  # a node, and a run's id


class _Listening(TypedDict):
    port: int
    free_port: int
    addresses: list[str]


def _member_id(gang: str, rank: int) -> str:
    return derived_id(gang, rank) if rank else gang


def member_ids(run: Run) -> list[str]:
    assert run["gang"] and run["members"]
    return [_member_id(run["gang"], rank) for rank in range(run["members"])]


def members(client: Base, run: Run) -> list[Member]:
    return all_of(client._locate, member_ids(run))


def first_to_fail(runs: list[Run]) -> list[Run]:
    """Likeliest first. The others are stopped, or lose their peer, only after it has failed."""

    def order(run: Run) -> tuple[bool, bool, bool, float]:
        echo = bool(run["diagnosis"] and run["diagnosis"]["kind"] == "nccl-failure")
        return (
            run["state"] == "succeeded",
            run["exit_code"] == _STOPPED_FOR_ANOTHER and run["state"] != "stopped",
            echo,
            run["ended"] or 0,
        )

    return sorted(runs, key=order)


def whole(runs: list[Run]) -> Run:
    """The job, as one run: the first member, with the fate of the one that failed first."""
    culprit, state = first_to_fail(runs)[0], verdicts.overall(run["state"] for run in runs)
    over = state not in ("queued", "running")
    return {
        **runs[0],
        "state": culprit["state"] if over else state,
        "stale": any(run["stale"] for run in runs),
        "exit_code": culprit["exit_code"] if over else None,
        "stop_reason": culprit["stop_reason"],
        "note": culprit["note"],
        "diagnosis": culprit["diagnosis"],
        "target": ",".join(run["target"] for run in runs),
        "gpus": [gpu for run in runs for gpu in run["gpus"]],
        "gpu_names": [name for run in runs for name in run["gpu_names"]],
        "alerts": [alert for run in runs for alert in run["alerts"]],
    }


def _meeting_point(client: Runs, targets: list[Target]) -> tuple[str, int]:
    """An address of the first member that all the others can reach."""
    token, first = new_id(), targets[0]["place"]["target"]
    listening = conform(client._ask_target(targets[0], "network.listen", token=token).result, _Listening)
    try:
        addresses = [str(ipaddress.IPv4Address(address)) for address in listening["addresses"][:16]]
    except ValueError:
        raise OrchestratorError(f"{first} gave a malformed address.") from None
    for target in targets[1:]:
        reached = client._ask_target(
            target, "network.reach", addresses=addresses, port=listening["port"], token=token
        ).result
        tried = addresses
        addresses = [address for address in tried if address in conform(reached, list[str])]
        if not addresses:
            raise OrchestratorError(
                f"{target['place']['target']} cannot reach {first} (tried {', '.join(tried)}).",
                "Put the containers on one bridge or routed network, and open the firewall between them.",
            )
    return addresses[0], listening["free_port"]


def _submissions(
    client: Runs, record: Record, options: RunOptions, targets: list[Target]
) -> dict[str, tuple[list[Target], Submission]]:
    address, port = _meeting_point(client, targets)
    by_node: dict[str, tuple[list[Target], Submission]] = {}
    # The first member comes last, so that it is `last`.
    for rank, target in reversed(list(enumerate(targets))):
        member = copy.deepcopy(record)
        member.update(
            {
                "id": _member_id(record["id"], rank),
                "created": time.time(),
                "places": [client._place(target, options)],
            }
        )
        member["job"]["gang"] = Gang(
            id=record["id"], rank=rank, size=len(targets), address=address, port=port
        )
        if len({target["node"] for target in targets}) > 1:
            member["held_until"] = member["created"]  # the node sets the real time, by its own clock
        used, submission = by_node.setdefault(target["node"], ([], Submission(steps=[], playbook=None)))
        used.append(target)
        submission["steps"].append(Step(record=member, search=None))
    return by_node


def launch(client: Runs, record: Record, options: RunOptions, trainer: bool) -> list[Member]:
    """On one node the members queue as one. Across nodes, which share no queue, there must be room now."""
    names = [name.strip() for name in (options.get("target") or "").split(",")]
    targets = [client._target(name) for name in filter(None, names)]
    different = {target["place"]["target"] for target in targets}
    if not 1 < len(different) == len(targets) <= _MAX_MEMBERS:
        raise UsageError(
            f"A job can span from 2 to {_MAX_MEMBERS} different targets.", "For example: -t gpu-a,gpu-b"
        )
    if os.path.basename(record["job"]["command"][0]) == "torchrun":
        raise UsageError(
            "torchrun is started for you in each container.", "Give only the script: -- python train.py"
        )
    if len(client._resolve(record, options, targets)) < len(targets):
        raise UsageError(
            "--after, --input and --replace must be in reach of every member.", "Leave them out."
        )
    snapshots = client._snapshots(trainer)
    client._pin(record, snapshots, trainer)
    by_node = _submissions(client, record, options, targets)
    all_of(
        lambda target: [client._send(target, snapshot) for snapshot in snapshots], client._distinct(targets)
    )
    placed = [(target["node"], _member_id(record["id"], rank)) for rank, target in enumerate(targets)]
    try:
        for used, submission in by_node.values():
            client._submit(used, submission, snapshots)
        if len(by_node) > 1:
            for node, run_id in placed:
                found = client._record(node, run_id)
                if not found["placement"]:
                    raise OrchestratorError(
                        "A job that spans nodes needs room on all at once, and one is "
                        f"{found['queue_reason']}.",
                        "Nothing was started. Try again when `orchestrator targets` shows room.",
                    )
            for node in by_node:
                client._ask_node(
                    node, "runs.release", runs=[run_id for home, run_id in placed if home == node]
                )
    except OrchestratorError:
        each(lambda member: client._stop_run(*member, GRACE_SECONDS, False), placed)
        raise
    return placed


def _labelled(label: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        if len(rest) > _MAX_LINE_BYTES:
            lines, rest = [*lines, rest], b""
        yield b"".join(label + line + b"\n" for line in lines)
    if rest:
        yield label + rest + b"\n"


def logs(
    client: Base, found: list[Member], read: Callable[[str, str], Iterator[bytes]], follow: bool
) -> Iterator[bytes]:
    """Every member's lines behind its target's name: as they come when following, else member by member."""
    runs = all_of(lambda member: client._show_run(*member), found)
    streams = [
        _labelled(f"[{run['target']}] ".encode(), read(*member))
        for run, member in zip(runs, found, strict=True)
    ]
    if not follow:
        for stream in streams:
            yield from stream
        return
    arrivals: queue.Queue[bytes | OrchestratorError | None] = queue.Queue(8)

    def pass_on(stream: Iterator[bytes]) -> None:
        for data in stream:
            arrivals.put(data)

    def relay() -> None:
        outcomes = each(pass_on, streams)
        arrivals.put(next((outcome for outcome in outcomes if isinstance(outcome, OrchestratorError)), None))

    in_background(relay)
    while (arrival := arrivals.get()) is not None:
        if isinstance(arrival, OrchestratorError):
            raise arrival
        yield arrival


def see_out(client: Runs, found: list[Member], output: Output | None) -> Run:
    try:
        if output:
            for data in logs(client, found, lambda node, run: client._log_of(node, run, True)[1], True):
                output(data)
        return whole(all_of(lambda member: client._wait_run(*member), found))
    except KeyboardInterrupt:
        raise Detached(found[0][1], confirmed=True) from None
