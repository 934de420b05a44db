"""Decides where a run can go: near what it refers to, and on the node that has room."""

from __future__ import annotations

from typing import Any

from orchestrator.client.base import Base
from orchestrator.config import run_options
from orchestrator.config.inventory import Target
from orchestrator.config.run_options import RunOptions
from orchestrator.protocol.errors import OrchestratorError, Unreachable, UsageError
from orchestrator.protocol.records import Record, place_of, site_of
from orchestrator.protocol.references import ANYTHING, RUNS, Kind, Match
from orchestrator.protocol.views import is_finished, view


def _on_several_nodes(reference: str) -> UsageError:
    return UsageError(
        f"{reference} runs on several nodes, which never talk to each other.", "`wait` for it instead."
    )


class Routing(Base):
    def _resolve(
        self, record: Record, options: RunOptions, targets: list[Target], steps: dict[str, str] | None = None
    ) -> list[Target]:
        """Turns the record's references into ids, and returns the targets from which they can be reached.

        `steps` gives the ids of a playbook's earlier steps, by name.
        """

        def resolve(reference: str, kinds: list[Kind], same_site: bool) -> list[str]:
            nonlocal targets
            if steps and reference in steps:
                return [steps[reference]]
            nodes, match = self._find(reference, kinds)
            site = None
            if match["kind"] == "sweep" and same_site:
                nodes, match = self._find(self._best_or_sweep(match["id"], nodes), ANYTHING)
            if len(nodes) > 1:
                raise _on_several_nodes(reference)
            ids = [match["id"]] if same_site else self._parts_of(reference, nodes[0], match)
            if same_site and match["kind"] in RUNS:
                source = self._record(nodes[0], match["id"])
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
            return ids

        record["after"] = [part for wanted in record["after"] for part in resolve(wanted, ANYTHING, False)]
        for wanted in record["job"]["inputs"]:
            best = run_options.input_(wanted["name"], options["inputs"][wanted["name"]])[1]
            (wanted["source"],) = resolve(wanted["source"], ["sweep"] if best else RUNS, True)
        return self._find_replaced(record, targets) if options.get("replace") else targets

    def _parts_of(self, reference: str, node: str, match: Match) -> list[str]:
        """Every member of a job that spans containers; for anything else, itself."""
        from orchestrator.client import gangs

        run = view(self._record(node, match["id"])) if match["kind"] == "run" else None
        if not (run and run["gang"]):
            return [match["id"]]
        members = gangs.members(self, run)
        if len({home for home, _ in members}) > 1:
            raise _on_several_nodes(reference)
        return [member for _, member in members]

    def _best_or_sweep(self, sweep_id: str, nodes: list[str]) -> str:
        """A finished sweep's best trial, over all its nodes; or the sweep itself, for the node to wait on."""
        sweep = self._show_sweep(nodes, sweep_id)
        return (
            sweep["best"]["run"] or sweep_id
            if sweep["best"] and sweep["state"] not in ("queued", "running")
            else sweep_id
        )

    def _find_replaced(self, record: Record, targets: list[Target]) -> list[Target]:
        """Your latest unfinished run of the same name. Having none is a name too, so a named run is safe."""
        found = []
        query = {"who": self._who, "recent": 0, "have_endings": []}
        for node, reply in self._across(
            self.nodes(), lambda node: self._ask_node(node, "listing.current", **query)
        ):
            for run in [] if isinstance(reply, OrchestratorError) else reply.result["runs"]:
                if self._is_mine(run) and run["name"] == record["name"] and not is_finished(run):
                    found.append((run["created"], node, run["id"], run["target"], run["gang"]))
        if not found:
            return targets
        _, node, old, home, gang = max(found)
        nearby = [target for target in targets if target["node"] == node]
        if not nearby:
            raise UsageError(
                f"Run {old}, which this would replace, is on another node.",
                f"Stop it first, or add -t {home}.",
            )
        record["replaces"] = [
            other[2] for other in found if gang and (other[1], other[4]) == (node, gang)
        ] or [old]
        self.reporter.notice(f"Replacing run {old}.")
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
        """For each node that answers: spare GPUs in one container less its queue, idleness, and GPUs."""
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
