"""One playing of a playbook: from its steps to a submission for each node."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import shlex
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from orchestrator.client.drafts import trainer_command
from orchestrator.client.snapshot.scan import Snapshot
from orchestrator.client.sweep_reports import Playbook, StepReport
from orchestrator.config import document, options, run_options
from orchestrator.config import playbook as playbooks
from orchestrator.config.inventory import Target
from orchestrator.config.playbook import QUEUED_VERBS, PlannedStep
from orchestrator.protocol import verdicts
from orchestrator.protocol.batches import Schedule, Search, Step, Submission
from orchestrator.protocol.errors import ContainerDown, OrchestratorError, Unreachable, UsageError
from orchestrator.protocol.records import Record
from orchestrator.protocol.units import counted

if TYPE_CHECKING:
    from orchestrator.client import Client
    from orchestrator.client.playbooks import PlaybookSource, ScheduleReport


def _plain(value: Any) -> Any:
    """For a playbook given as a dict, which may hold paths, ranges and NumPy's arrays."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) else str(value)


def deal(search: Search, weights: list[int]) -> list[Search]:
    """Shares a sweep's trials and its `max_parallel` among nodes, in proportion. Some may get none."""
    shares = [Search(**{**search, "numbers": [], "params": []}) for _ in weights]
    if limit := search["max_parallel"]:
        slots = [0] * len(weights)
        for _ in range(limit):
            slots[min(range(len(weights)), key=lambda node: (slots[node] + 1) / weights[node])] += 1
        for share, count in zip(shares, slots, strict=True):
            share["max_parallel"] = count
        weights = slots
    takers = [node for node, weight in enumerate(weights) if weight]
    for index, number in enumerate(search["numbers"]):
        share = shares[min(takers, key=lambda node: (len(shares[node]["numbers"]) + 1) / weights[node])]
        share["numbers"].append(number)
        share["params"] += search["params"][index : index + 1]
    return shares


class PlanRun:
    def __init__(
        self, client: Client, source: PlaybookSource, overrides: dict[str, str], target: str | None
    ) -> None:
        self._client = client
        if isinstance(source, Mapping):
            data, path = json.dumps(source, default=_plain, ensure_ascii=False).encode(), "playbook"
        else:
            data, path = document.read_file(os.path.join(client.cwd, source)), os.fspath(source)
        self._plan = playbooks.parse(data, path, overrides)
        self._target = target or self._plan.target
        self._queued = [step for step in self._plan.steps if step.verb in QUEUED_VERBS]
        self._identity = client._identity(self._plan.name)
        self._records: list[Record] = []
        self._targets: list[list[Target]] = []
        for step in self._plan.steps:
            with options.at(step.item):
                if step.verb in QUEUED_VERBS:
                    self._draft(step)
                elif "target" in step.arguments:
                    client._targets(step.arguments["target"])
        self._nodes = [target["node"] for target in self._targets[0]] if self._targets else []
        for step, targets in zip(self._queued, self._targets, strict=True):
            self._nodes = [
                node
                for node in dict.fromkeys(self._nodes)
                if any(target["node"] == node for target in targets)
            ]
            if not self._nodes:
                raise step.item.error(
                    "This step is on another node than the one before, and nodes never talk to each other.",
                    "Make it a playbook of its own.",
                )

    def _draft(self, step: PlannedStep) -> None:
        client = self._client
        targets = client._targets(step.options.get("target") or self._target)
        first: Target = {**targets[0], "place": client._place(targets[0], step.options)}
        record = client._draft(
            trainer_command(None, step.command, first) if step.trainer else step.command, step.options
        )
        record["parent"] = self._identity["id"]
        self._records.append(record)
        self._targets.append(targets)

    def refuse_laptop_steps(self, when: str) -> None:
        for step in self._plan.steps:
            if step.verb not in (*QUEUED_VERBS, "deploy"):
                raise step.item.error(
                    f"`{step.item.name}` needs this machine, so it cannot run {when}.",
                    "Remove the step, or play it attached.",
                )
        if not self._queued:
            raise UsageError(
                f"The playbook has no run, train or sweep step, so there is nothing to do {when}."
            )

    def _link_steps(self) -> None:
        """Resolves references, and puts each step after the one before."""
        named: dict[str, str] = {}
        for index, (step, record) in enumerate(zip(self._queued, self._records, strict=True)):
            with options.at(step.item):
                self._narrow_to_inputs(index)
                here = [target for target in self._targets[index] if target["node"] in self._nodes]
                self._targets[index] = self._client._resolve(record, step.options, here, named)
            self._nodes = [
                node for node in self._nodes if any(target["node"] == node for target in self._targets[index])
            ]
            record["after"] += [earlier["id"] for earlier in self._records[max(0, index - 1) : index]]
            if record["name"]:
                named[record["name"]] = record["id"]

    def _narrow_to_inputs(self, index: int) -> None:
        """A step runs where the step whose output it reads did, so both keep only the targets they share."""
        for label, value in self._queued[index].options.get("inputs", {}).items():
            wanted, best = run_options.input_(label, value)
            for earlier, step in enumerate(self._queued[:index]):
                if step.options.get("name") != wanted["source"]:
                    continue
                if best != bool(step.search) or (step.search and not step.search["metric"]):
                    raise UsageError(
                        f"`{label}` cannot come from {value}.",
                        "A run gives NAME[:PATH]; a sweep with `minimize` or `maximize` gives "
                        "NAME:best[:PATH].",
                    )
                shared = {self._client._site(t) for t in self._targets[earlier]} & {
                    self._client._site(t) for t in self._targets[index]
                }
                if not shared:
                    raise UsageError(
                        f"`{label}` would be in another container than this step.",
                        "Give both steps one target.",
                    )
                for at in (earlier, index):
                    self._targets[at] = [t for t in self._targets[at] if self._client._site(t) in shared]

    def _try_optuna(self, targets: list[Target], step: Step) -> None:
        """Now, with its database, and not after the laptop has left."""
        search, client = step["search"], self._client
        if not search or not (search["method"] == "tpe" or search["prune"]):
            return
        question = {**search, "study": None, "seed": None, "prune": False, "trials": []}
        secrets = client._secret_values(step["record"]["job"]["secrets"])
        for place in step["record"]["places"]:
            target: Target = {**targets[0], "place": place}
            with contextlib.suppress(ContainerDown):
                client._ask_target(
                    target,
                    "search.consult",
                    question=question,
                    secrets=secrets,
                    ambient=client._ambient(target["node"]),
                )
                return

    def _shares(self, spread: bool) -> dict[str, Search | None]:
        """The nodes to use. Only a sweep that waits for nothing can be dealt out to several."""
        if len(self._nodes) == 1:
            return {self._nodes[0]: None}
        rooms = self._client._rooms(
            {node: [t for t in self._targets[-1] if t["node"] == node] for node in self._nodes}
        )
        search = self._queued[0].search
        if spread and len(self._queued) == 1 and search and (search["method"] != "tpe" or search["storage"]):
            shares = deal(search, [max(1, room[2]) for room in rooms.values()])
            return {node: share for node, share in zip(rooms, shares, strict=True) if share["numbers"]}
        node = max(rooms, key=rooms.__getitem__)
        if any(step.search for step in self._queued):
            self._client.reporter.notice(
                f"Everything runs on {node}, since nodes never talk to each other. "
                "A sweep spreads over nodes when it is played alone (under tpe, with a `storage`)."
            )
        return {node: None}

    def _prepare(self, spread: bool) -> tuple[list[Snapshot], list[tuple[list[Target], Submission]]]:
        client = self._client
        self._link_steps()
        snapshots = client._snapshots(any(step.trainer for step in self._queued))
        self._identity["created"] = time.time()  # after its steps, so that it is `last`
        submissions = []
        for node, share in self._shares(spread).items():
            steps, used = [], []
            for step, draft, targets in zip(self._queued, self._records, self._targets, strict=True):
                record, here = copy.deepcopy(draft), [target for target in targets if target["node"] == node]
                client._pin(record, snapshots, step.trainer)
                record["places"] = [client._place(target, step.options) for target in here]
                steps.append(Step(record=record, search=share or step.search))
                self._try_optuna(here, steps[-1])
                used += here
            submissions.append((used, Submission(steps=steps, playbook=self._identity)))
        return snapshots, submissions

    def _submit(self) -> list[str]:
        snapshots, submissions = self._prepare(spread=True)
        nodes: list[str] = []
        try:
            for targets, submission in submissions:
                self._client._submit(targets, submission, snapshots)
                nodes.append(targets[0]["node"])
        except OrchestratorError:
            # Half a sweep would give a leaderboard that looks whole.
            self._client._parts(
                nodes, "batches.stop", self._identity["id"], who=self._client._who, any_owner=False, grace=0
            )
            raise
        return nodes

    def _report(self, steps: list[StepReport]) -> Playbook:
        identity = self._identity
        return Playbook(
            id=identity["id"],
            name=identity["name"],
            owner=identity["owner"],
            project=identity["project"],
            created=identity["created"],
            state=verdicts.overall(step["state"] for step in steps),
            steps=steps,
        )

    def preview(self) -> Playbook:
        try:
            for targets, submission in self._prepare(spread=True)[1] if self._queued else ():
                self._client._ask_node(targets[0]["node"], "runs.examine", submission=submission)
        except Unreachable as error:
            self._client.reporter.notice(f"{error.message} Only the file itself was checked.")
        steps, queued = [], iter(zip(self._records, self._targets, strict=True))
        for step in self._plan.steps:
            detail = " ".join(
                f"{key}={shlex.join(value) if key == 'command' else value}"
                for key, value in step.arguments.items()
            )
            if step.verb in QUEUED_VERBS:
                record, targets = next(queued)
                trials = (
                    f"{counted(step.search['size'], 'trial')} ({step.search['method']}) "
                    if step.search
                    else ""
                )
                detail = (
                    f"{trials}on {', '.join(t['place']['target'] for t in targets)}: "
                    f"{shlex.join(record['job']['command'])}"
                )
            steps.append(
                StepReport(
                    verb=step.verb, id=None, name=step.options.get("name"), state="queued", detail=detail
                )
            )
        return {**self._report(steps), "id": ""}

    def detached(self) -> Playbook:
        return self._client._show_playbook(self._submit(), self._identity["id"])

    def schedule(self, cron: str) -> ScheduleReport:
        client = self._client
        self.refuse_laptop_steps("on a schedule")
        for step in self._queued:
            if step.options.get("replace"):
                raise step.item.error(
                    "`replace` has no meaning on a schedule.",
                    "A firing is skipped while the last is unfinished.",
                )
        snapshots, ((targets, submission),) = self._prepare(spread=False)
        node = targets[0]["node"]
        client._restrict(submission, client._send_all(targets, snapshots))
        private = client._private(node, submission)
        identity = client._identity(self._plan.name)
        secrets = identity["id"] if private else None
        schedule = Schedule(
            **identity, cron=cron, submission=submission, private=secrets, last=None, last_note=None
        )
        reply = client._ask_node(
            node, "schedules.add", schedule=schedule, private=private, webhook=client.inventory["notify"]
        )
        report: ScheduleReport = reply.result
        return {**report, "node": node}
