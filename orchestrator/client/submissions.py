"""Builds run records from options, and hands them to a node exactly once."""

from __future__ import annotations

import importlib.util
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

from orchestrator.client.deploys import Deploys
from orchestrator.client.links import Outage, patience
from orchestrator.client.snapshot.scan import Snapshot
from orchestrator.config import run_options
from orchestrator.config.inventory import LOCAL, Target
from orchestrator.config.run_options import RunOptions
from orchestrator.protocol.batches import Private, Submission
from orchestrator.protocol.errors import (
    ConnectionLost,
    NotFound,
    OrchestratorError,
    SnapshotIncomplete,
    Unreachable,
    UsageError,
)
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.parallel import each
from orchestrator.protocol.records import (
    SCHEMA,
    Identity,
    Job,
    Place,
    Record,
    has_ended,
    new_id,
    place_of,
    site_of,
)
from orchestrator.protocol.references import ANYTHING, RUNS, Kind

STALL_AFTER_SECONDS = 600.0
_LAUNCH_PATIENCE_SECONDS = 60.0


class LaunchUnknown(OrchestratorError):
    """The request left, and no answer came. The run has started once, or not at all."""

    def __init__(self, run_id: str, cause: str) -> None:
        super().__init__(
            f"{cause} It is not known whether {run_id} was started.",
            f"Before you launch again, look: orchestrator show {run_id}",
        )
        self.run_id = run_id


class Detached(KeyboardInterrupt):
    """Ctrl-C came after the request had left. Whatever it started goes on."""

    def __init__(self, run_id: str, *, confirmed: bool, resume: str = "logs -f") -> None:
        super().__init__(run_id)
        self.run_id = run_id
        self.confirmed = confirmed
        self.resume = resume  # the command that picks it up again


def trainer_command(config: str | None, settings: Sequence[str], target: Target) -> list[str]:
    place = target["place"]
    # With torch installed beside us, `train` works here even if that venv is not activated.
    beside_us = (
        target["node"] == LOCAL
        and not (place["venv"] or place["conda"])
        and importlib.util.find_spec("torch")
    )
    return [
        sys.executable if beside_us else "python3",
        "-m",
        "trainer",
        *([config] if config else []),
        *settings,
    ]


class Submissions(Deploys):
    def _identity(self, name: str | None) -> Identity:
        return Identity(
            schema=SCHEMA, id=new_id(), name=run_options.name(name), created=time.time(), **self._who
        )

    def _draft(self, command: Sequence[str], options: RunOptions) -> Record:
        """A checked record that has no code and no place yet, and whose references are as typed."""
        for key in options.keys() - RunOptions.__annotations__.keys():
            raise UsageError(
                f"There is no option {key!r}.", f"Choose from: {', '.join(RunOptions.__annotations__)}."
            )
        run_options.gpus(options.get("gpus"))
        job = Job(
            command=run_options.command(command),
            snapshot="",
            subfolder=os.path.relpath(self.cwd, self.project) if self.cwd != self.project else "",
            trainer=None,
            env={
                run_options.variable(name, str(value)): str(value)
                for name, value in options.get("env", {}).items()
            },
            secrets=[run_options.variable(name) for name in _listed(options.get("secrets", []))],
            timeout=run_options.duration(options.get("timeout"), "--timeout"),
            retries=run_options.retries(options.get("retries", 0)),
            stall_after=run_options.duration(options.get("stall_after"), "--stall-after")
            or STALL_AFTER_SECONDS,
            stop_on=run_options.alerts(options.get("stop_on", [])),
            inputs=[
                run_options.input_(label, value)[0] for label, value in options.get("inputs", {}).items()
            ],
            resume=None,
            metric_pattern=run_options.metric_pattern(options.get("metric_pattern")),
            gang=None,
        )
        self._secret_values(job["secrets"])
        return Record(
            **self._identity(options.get("name")),
            parent=None,
            git=None,
            job=job,
            places=[],
            after=_listed(options.get("after", [])),
            replaces=[],
            trial=None,
            private=None,
            webhook=None,
            held_until=None,
            queue_reason=None,
            inherited=[],
            placement=None,
            stop=None,
            status=None,
            latest={},
            verdict=None,
            value=None,
        )

    @staticmethod
    def _place(target: Target, options: RunOptions) -> Place:
        place = target["place"].copy()
        if options.get("gpus") is not None:
            place["gpus"] = run_options.gpus(options["gpus"])
        if options.get("venv"):
            place.update({"venv": options["venv"], "conda": None})
        return place

    @staticmethod
    def _secret_values(names: list[str]) -> dict[str, str]:
        for name in names:
            if name not in os.environ:
                raise UsageError(
                    f"The secret {name} is not set in this environment.", f"First: export {name}=..."
                )
        return {name: os.environ[name] for name in names}

    def _resolve(
        self, record: Record, options: RunOptions, targets: list[Target], steps: dict[str, str] | None = None
    ) -> list[Target]:
        """Turns the record's references into ids, and returns the targets from which they can be reached.

        `steps` gives the ids of a playbook's earlier steps, by name.
        """

        def resolve(reference: str, kinds: list[Kind], same_site: bool) -> str:
            nonlocal targets
            if steps and reference in steps:
                return steps[reference]
            nodes, match = self._find(reference, kinds)
            site = None
            if match["kind"] == "sweep" and same_site:
                nodes, match = self._find(self._best_or_sweep(match["id"], nodes), ANYTHING)
            if len(nodes) > 1:
                raise UsageError(
                    f"{reference} runs on several nodes, which never talk to each other.",
                    "`wait` for it first.",
                )
            if same_site and match["kind"] in RUNS:
                source: Record = self._ask_node(
                    nodes[0], "runs.record", run=match["id"], who=self._who
                ).result
                site = site_of(place_of(source)) if source["placement"] else None
            here = self.inventory["nodes"][nodes[0]]
            targets = [
                t
                for t in targets
                if self.inventory["nodes"][t["node"]] == here and site in (None, site_of(t["place"]))
            ]
            if not targets:
                raise UsageError(
                    f"{reference} is in another {'container' if same_site else 'node'} than this run would "
                    "be.",
                    "Choose its target with -t"
                    + (", or `pull` its files and `push` them." if same_site else ", or `wait` for it."),
                )
            return match["id"]

        record["after"] = [resolve(reference, ANYTHING, False) for reference in record["after"]]
        for wanted in record["job"]["inputs"]:
            best = run_options.input_(wanted["name"], options["inputs"][wanted["name"]])[1]
            wanted["source"] = resolve(wanted["source"], ["sweep"] if best else RUNS, True)
        return self._find_replaced(record, targets) if options.get("replace") else targets

    def _best_or_sweep(self, sweep_id: str, nodes: list[str]) -> str:
        """A finished sweep's best trial, over all its nodes; or the sweep itself, for the node to wait on."""
        from orchestrator.client.sweep_reports import merge

        sweep = merge([self._ask_node(node, "batches.sweep", batch=sweep_id).result for node in nodes])
        return (
            sweep["best"]["run"] or sweep_id
            if sweep["best"] and sweep["state"] not in ("queued", "running")
            else sweep_id
        )

    def _find_replaced(self, record: Record, targets: list[Target]) -> list[Target]:
        try:
            nodes, match = self._find(record["name"] or "last", ["run"])
        except NotFound:
            return targets
        old: Record = self._ask_node(nodes[0], "runs.record", run=match["id"], who=self._who).result
        if (
            has_ended(old) or match["rank"] != 1
        ):  # a name that merely looks like someone's id replaces nothing
            return targets
        nearby = [target for target in targets if target["node"] == nodes[0]]
        if not nearby:
            raise UsageError(
                f"Run {old['id']}, which this would replace, is on another node.",
                f"Stop it first, or add -t {place_of(old)['target']}.",
            )
        record["replaces"] = [old["id"]]
        self.reporter.notice(f"Replacing run {old['id']}.")
        return nearby

    def _roomiest_node(self, targets: list[Target]) -> list[Target]:
        """A group's members on one node. Nodes do not share queues, so the choice is made now."""
        by_node: dict[str, list[Target]] = {}
        for target in targets:
            by_node.setdefault(target["node"], []).append(target)
        if len(by_node) == 1:
            return targets
        rooms = self._rooms(by_node)
        return by_node[max(rooms, key=rooms.__getitem__)]

    def _rooms(self, by_node: dict[str, list[Target]]) -> dict[str, tuple[int, int, int]]:
        """For each node that answers: its spare GPUs in one container, less its queue; its
        idleness; its GPUs.
        """
        rooms, failures = {}, []

        def look(node: str) -> list[dict[str, Any]]:
            places = [target["place"] for target in by_node[node]]
            reports: list[dict[str, Any]] = self._ask_node(
                node, "fleet.targets", places=places, insist=True
            ).result
            if all(report["state"] != "up" for report in reports):
                raise Unreachable(*reports[0]["problem"].split("\n", 1))
            return [report for report in reports if report["state"] == "up"]

        for node, reports in self._across(list(by_node), look):
            if isinstance(reports, OrchestratorError):
                failures.append(reports)
                continue
            spare = max(
                sum(not (gpu["run"] or gpu["stranger"]) for gpu in r["gpus"]) - r["queued"] for r in reports
            )
            cards = len({gpu["uuid"] for report in reports for gpu in report["gpus"]})
            rooms[node] = (spare, -sum(report["running"] for report in reports), cards)
        if not rooms:
            raise failures[0]
        for failure in failures:
            self.reporter.notice(f"{failure.message} Going on without it.")
        # A node without GPUs always has room, but is not what a group with GPUs is for.
        return {node: room for node, room in rooms.items() if room[2]} or rooms

    def _pin(self, record: Record, snapshots: list[Snapshot], trainer: bool) -> None:
        record["job"]["snapshot"], record["git"] = snapshots[0].id, snapshots[0].git
        record["job"]["trainer"] = snapshots[1].id if trainer else None

    def _send_all(
        self, targets: list[Target], snapshots: list[Snapshot], *, guess: bool = True
    ) -> list[Target]:
        """Returns the targets that now have the code. A group goes on without members that are down."""
        distinct = self._distinct(targets)
        outcomes = each(
            lambda target: [self._send(target, snapshot, guess=guess) for snapshot in snapshots], distinct
        )
        failures = {
            self._site(t): found
            for t, found in zip(distinct, outcomes, strict=True)
            if isinstance(found, OrchestratorError)
        }
        for failure in failures.values():
            if len(failures) == len(distinct) or not isinstance(failure, Unreachable):
                raise failure
            self.reporter.notice(f"{failure.message} Going on without it.")
        return [target for target in targets if self._site(target) not in failures]

    def _private(self, node: str, submission: Submission) -> Private | None:
        """The submission's secrets. Its records get only the name of the file that will hold them."""
        records = [step["record"] for step in submission["steps"]]
        secrets = self._secret_values([name for record in records for name in record["job"]["secrets"]])
        if not secrets and node != LOCAL:
            return None
        for record in records:
            record["private"] = records[0]["id"]
        return Private(secrets=secrets, ambient=self._ambient(node))

    def _restrict(self, submission: Submission, targets: list[Target]) -> None:
        names = {target["place"]["target"] for target in targets}
        for step in submission["steps"]:
            places = step["record"]["places"]
            step["record"]["places"] = [place for place in places if place["target"] in names]
            if not step["record"]["places"]:
                raise Unreachable(
                    f"{places[0]['target']} is down, and a step needs it.", "Start it, then try again."
                )

    def _submit(
        self, targets: list[Target], submission: Submission, snapshots: list[Snapshot], follow: bool = False
    ) -> Reply:
        """Deploys to one node's targets and submits. A small edit travels inside the submission itself."""
        node = targets[0]["node"]
        args = {
            "submission": submission,
            "private": self._private(node, submission),
            "webhook": self.inventory["notify"],
            "follow": follow,
        }
        small = self._guess(targets[0], snapshots) if len(self._distinct(targets)) == 1 else None
        reply = None
        try:
            if small:
                reply = self._hand_over(node, {**args, "upload": small[0]}, small[1], snapshots, targets[0])
        except SnapshotIncomplete:
            pass
        if reply is None:
            targets = self._send_all(targets, snapshots, guess=not small)
            self._restrict(submission, targets)
            reply = self._hand_over(node, args, b"", snapshots, targets[0])
        return reply

    def _hand_over(
        self, node: str, args: dict[str, Any], payload: bytes, snapshots: list[Snapshot], target: Target
    ) -> Reply:
        """The ids are ours, so asking again after a lost reply cannot start anything twice."""
        submission: Submission = args["submission"]
        label = (submission["playbook"] or submission["steps"][0]["record"])["id"]
        self._links.peer(node)  # a failure up to here is certain to have started nothing
        outage = Outage(self.reporter, patience(_LAUNCH_PATIENCE_SECONDS))

        def remember() -> None:
            # While the request travels. If it is lost, the next guess fails and the full comparison mends
            # that.
            for snapshot in snapshots:
                self._note_sent(target, snapshot)
                snapshot.memory.save()

        try:
            while True:
                try:
                    reply = self._links.call_once(node, "runs.submit", args, payload, meanwhile=remember)
                    outage.end()
                    return reply
                except Unreachable as error:
                    if not outage.ongoing and not isinstance(error, ConnectionLost):
                        raise
                    try:
                        outage.bear(error)
                    except Unreachable:
                        raise LaunchUnknown(label, error.message) from None
        except KeyboardInterrupt:
            raise Detached(label, confirmed=False) from None


def _listed(values: Sequence[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)
