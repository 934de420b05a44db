"""`sweep show`, `sweep stop` and `sweep retry`."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar

from orchestrator.client.links import Outage, patience
from orchestrator.client.logs import FOLLOW_PATIENCE_SECONDS, POLL_SECONDS
from orchestrator.client.runs import Runs
from orchestrator.client.submissions import Detached
from orchestrator.client.sweep_reports import Playbook, Sweep, merge
from orchestrator.protocol import verdicts
from orchestrator.protocol.batches import Private
from orchestrator.protocol.errors import OrchestratorError, Unreachable
from orchestrator.protocol.parallel import all_of
from orchestrator.protocol.records import GRACE_SECONDS

Batch = TypeVar("Batch", Sweep, Playbook)


class Sweeps(Runs):
    def _parts(self, nodes: list[str], op: str, batch_id: str, **args: Any) -> list[Any]:
        return all_of(lambda node: self._ask_node(node, op, batch=batch_id, **args).result, nodes)

    def _show_playbook(self, nodes: list[str], playbook_id: str) -> Playbook:
        playbook: Playbook = self._parts(nodes[:1], "batches.playbook", playbook_id)[0]
        for step in playbook["steps"]:
            if step["verb"] == "sweep" and step["id"]:  # the only kind of step that can span nodes
                step["state"] = self.sweep_show(step["id"])["state"]
        playbook["state"] = verdicts.overall(step["state"] for step in playbook["steps"])
        return playbook

    def _wait_batch(self, batch_id: str, show: Callable[[list[str], str], Batch]) -> Batch:
        outage, told = Outage(self.reporter, patience(FOLLOW_PATIENCE_SECONDS)), None
        try:
            while True:
                try:
                    nodes = self._find(batch_id, ["sweep", "playbook"])[0]
                    parts = self._parts(nodes, "batches.wait", batch_id, wait=POLL_SECONDS)
                    if all(part["over"] for part in parts):
                        if (found := show(nodes, batch_id))["state"] not in ("queued", "running"):
                            return found
                        raise Unreachable(
                            f"A node that has part of {batch_id} does not answer.", "Try again later."
                        )
                    outage.end()
                    if told != (told := "; ".join(part["progress"] for part in parts)):
                        self.reporter.notice(f"{batch_id}: {told}.")
                except Unreachable as error:
                    outage.bear(error)
                    time.sleep(0.1)
        except KeyboardInterrupt:
            raise Detached(batch_id, confirmed=True, resume="wait") from None

    def sweeps(self, *, node: str | None = None, limit: int = 50) -> list[Sweep]:
        """Everyone's latest sweeps, newest first, without their trials."""
        found: dict[str, list[dict[str, Any]]] = {}
        for _, reply in self._across(
            [node] if node else self.nodes(), lambda n: self._ask_node(n, "batches.latest", limit=limit)
        ):
            if isinstance(reply, OrchestratorError):
                self.reporter.notice(reply.message)
            else:
                for part in reply.result:
                    found.setdefault(part["id"], []).append(part)
        return sorted(map(merge, found.values()), key=lambda sweep: -sweep["created"])[:limit]

    def sweep_show(
        self, sweep: str | Sweep = "last", *, target: str | None = None, nodes: list[str] | None = None
    ) -> Sweep:
        """The trials, the best of them, the failures grouped by fingerprint, and the GPU-hours used.

        A caller that knows a sweep's `nodes` saves asking the others.
        """
        if nodes and not isinstance(sweep, str):
            return self._show_sweep(nodes, sweep["id"])
        return self._found_sweep(*self._find(sweep, ["sweep"], target, look=["sweep"]))

    def sweep_curves(self, sweep: str | Sweep = "last") -> dict[str, list[list[float]]]:
        """For each finished trial's run, its metric over time: pairs of a report's number and its value."""
        nodes, match = self._find(sweep, ["sweep"])
        return {
            run: curve
            for part in self._parts(nodes, "batches.curves", match["id"])
            for run, curve in part.items()
        }

    def sweep_stop(
        self, sweep: str | Sweep, *, grace: float = GRACE_SECONDS, any_owner: bool = False
    ) -> Sweep:
        """Stops the running trials and starts no more."""
        nodes, match = self._find(sweep, ["sweep"], live=True)
        return self._stop_batch(nodes, match["id"], grace, any_owner, self._show_sweep)

    def _stop_batch(
        self,
        nodes: list[str],
        batch_id: str,
        grace: float,
        any_owner: bool,
        show: Callable[[list[str], str], Batch],
    ) -> Batch:
        told = self._parts(nodes, "batches.stop", batch_id, who=self._who, any_owner=any_owner, grace=grace)
        return self._wait_batch(batch_id, show) if all(told) else show(nodes, batch_id)

    def sweep_retry(self, sweep: str | Sweep = "last", *, any_owner: bool = False) -> Sweep:
        """Runs again, with the same code, only the trials that failed, were lost, or never finished."""
        nodes, match = self._find(sweep, ["sweep"])
        count = 0
        for node, part in zip(nodes, self._parts(nodes, "batches.sweep", match["id"]), strict=True):
            private = Private(secrets=self._secret_values(part["secrets"]), ambient=self._ambient(node))
            count += self._parts(
                [node], "batches.retry", match["id"], who=self._who, any_owner=any_owner, private=private
            )[0]
        self.reporter.notice(f"Trials to run again: {count}." if count else "No trial needs to run again.")
        return self._show_sweep(nodes, match["id"])
