"""`rm` and `gc`."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, TypedDict

from orchestrator.client.deploys import Deploys
from orchestrator.config import run_options
from orchestrator.config.inventory import Target
from orchestrator.protocol.errors import NotFound, OrchestratorError, Unreachable, UsageError
from orchestrator.protocol.parallel import each
from orchestrator.protocol.reclaiming import Freed, Removal
from orchestrator.protocol.references import ANYTHING, RUNS
from orchestrator.protocol.views import Run, view


class Removed(TypedDict):
    removed: list[Removal]
    bytes: int
    dry_run: bool


class Collection(Removed):
    """`bytes` is all that was freed: the removed runs, and the kinds in `freed`."""

    freed: Freed
    spared: dict[str, str]  # runs that `outputs` would have removed, and what still needs each
    targets: list[str]
    unreachable: list[str]


class Cleanup(Deploys):
    def rm(
        self,
        *runs: str | Mapping[str, Any],
        any_owner: bool = False,
        dry_run: bool = False,
        target: str | None = None,
    ) -> Removed:
        """Deletes finished runs with their logs and outputs. A sweep or playbook takes its runs along.

        All are checked first, so if one is unfinished, someone else's or still needed, none is deleted.
        """
        by_node: dict[str, list[str]] = {}
        for run in runs:
            nodes, match = self._find(run, ANYTHING, target, look=RUNS)
            is_run = match["kind"] == "run"
            fellows = (
                self._fellows(match.get("run") or view(self._record(nodes[0], match["id"]))) if is_run else []
            )
            for node, item in (*((node, match["id"]) for node in nodes), *fellows):
                by_node.setdefault(node, []).append(item)
        query = {"who": self._who, "any_owner": any_owner}
        removed: list[Removal] = []
        # A node checks all of a request before it deletes, but knows nothing of the others.
        for rehearsal in (True, False) if len(by_node) > 1 and not dry_run else (dry_run,):
            removed = []
            for node, ids in by_node.items():
                found = self._ask_node(node, "cleanup.remove", ids=ids, dry_run=rehearsal, **query).result
                removed += found if rehearsal else self._forget(node, found)
        return Removed(removed=removed, bytes=sum(removal["bytes"] for removal in removed), dry_run=dry_run)

    def _fellows(self, run: Run) -> list[tuple[str, str]]:
        """The members that are left of a job that spans containers, each with its node."""
        if not run["gang"]:
            return []
        from orchestrator.client import gangs

        found = []
        for member in gangs.member_ids(run):
            with contextlib.suppress(NotFound):
                nodes, match = self._find(member)
                found.append((nodes[0], match["id"]))
        return found

    def _forget(self, node: str, removed: list[Removal]) -> list[Removal]:
        for removal in removed:
            self._cache(node).forget(removal["id"])
        return removed

    def gc(
        self,
        target: str | None = None,
        *,
        dry_run: bool = False,
        outputs: bool = False,
        older_than: float | str | None = None,
        unused_code: bool = False,
        caches: bool = False,
        any_owner: bool = False,
    ) -> Collection:
        """Frees what can be made again, on one target or group or else on all: yours, in this project.

        `outputs` also removes finished runs, as `rm` would, or only those that ended `older_than` ago.
        """
        age = run_options.duration(older_than, "--older-than")
        if age and not outputs:
            raise UsageError("--older-than chooses among the runs that --outputs removes.", "Add --outputs.")
        listed = list(self.inventory["targets"].values())
        targets = self._distinct(self._targets(target) if target or not listed else listed)
        query = {
            "who": None if any_owner else self._who,
            "outputs": outputs,
            "older_than": age or 0,
            "unused_code": unused_code,
            "caches": caches,
            "dry_run": dry_run,
        }

        def collect(found: Target) -> Any:
            report = self._ask_node(found["node"], "cleanup.collect", place=found["place"], **query).result
            self._forget(found["node"], [] if dry_run else report["removed"])
            return report

        freed = Freed(copies=0, code=0, caches=0, leftovers=0)
        total = Collection(
            removed=[], bytes=0, dry_run=dry_run, freed=freed, spared={}, targets=[], unreachable=[]
        )
        reports = each(collect, targets)
        for found, report in zip(targets, reports, strict=True):
            name = found["place"]["target"]
            if isinstance(report, OrchestratorError):
                if not isinstance(report, Unreachable) or all(isinstance(r, Exception) for r in reports):
                    raise report
                self.reporter.notice(f"{report.message} Going on without {name}.")
                total["unreachable"].append(name)
                continue
            if not report["whole"]:
                self.reporter.notice(
                    f"The node of {name} has a record that cannot be read, so all code is kept."
                )
            if user := report["caches_used_by"]:
                self.reporter.notice(f"The compile caches of {name} stay: run {user[:20]} is using them.")
            total["targets"].append(name)
            total["removed"] += report["removed"]
            total["spared"].update(report["spared"])
            for kind in freed:
                freed[kind] += report["freed"][kind]  # type: ignore[literal-required]
                total["bytes"] += report["freed"][kind]
        total["bytes"] += sum(removal["bytes"] for removal in total["removed"])
        return total
