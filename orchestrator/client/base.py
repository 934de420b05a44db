"""What every verb needs: the inventory, the project, the owner, and a way to reach nodes and containers."""

from __future__ import annotations

import contextlib
import functools
import os
import pwd
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Self, TypeVar

from orchestrator.client.cache import RunCache
from orchestrator.client.links import Links
from orchestrator.client.reporter import Reporter
from orchestrator.client.snapshot.listing import project_root
from orchestrator.client.sweep_reports import Sweep, merge
from orchestrator.config import inventory as inventories
from orchestrator.config.inventory import LOCAL, Inventory, Target
from orchestrator.protocol import references
from orchestrator.protocol.errors import NotFound, OrchestratorError, Unreachable, UsageError
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.parallel import all_of, each
from orchestrator.protocol.records import Record, place_of
from orchestrator.protocol.references import RUNS, Kind, Match, Who
from orchestrator.protocol.views import Run
from orchestrator.transport import code, connector

T = TypeVar("T")
RunLike = str | Run  # an id, a unique prefix, a name, `last`, or a run itself


def state_home() -> str:
    if moved := os.environ.get("ORCHESTRATOR_HOME"):
        return os.path.abspath(os.path.expanduser(moved))
    import platformdirs

    return platformdirs.user_state_dir("pct-orchestrator")


def _login() -> str:
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return os.environ.get("USER", "unknown")


class Base:
    def __init__(
        self,
        inventory: str | os.PathLike[str] | None = None,
        *,
        cwd: str | os.PathLike[str] | None = None,
        owner: str | None = None,
        reporter: Reporter | None = None,
    ) -> None:
        """`cwd` stands for the folder in which a command would be typed.

        A client may be shared between threads.
        """
        try:
            self.cwd = os.path.realpath(os.getcwd() if cwd is None else cwd, strict=True)
        except OSError:
            raise UsageError(
                f"The folder {cwd or 'you are in'} does not exist.", "Change to your project."
            ) from None
        self.project = project_root(self.cwd)
        self.owner = owner or os.environ.get("ORCHESTRATOR_USER") or _login()
        self.reporter = reporter or Reporter()
        self.home = state_home()
        os.makedirs(self.home, 0o700, exist_ok=True)
        self.inventory_path = inventories.find(None if inventory is None else os.fspath(inventory), self.cwd)
        self._homes: dict[str, str] = {}  # the node of each run that this client has met
        self._who = Who(owner=self.owner, project=self.project)

    @functools.cached_property
    def inventory(self) -> Inventory:
        return inventories.load(self.inventory_path, f"{self.home}/cache", code.stamp())

    @functools.cached_property
    def _links(self) -> Links:
        links, targets = Links(self.inventory["nodes"], self.home, self.reporter), self.inventory["targets"]
        if usual := targets.get(self.inventory["default"] or next(iter(targets), "")):
            links.expect(usual)
        return links

    def close(self) -> None:
        """Lets go of this client's connections. The background links, and all runs, go on."""
        if "_links" in self.__dict__:
            self._links.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def disconnect(self) -> int:
        """Ends this machine's background links, and returns how many there were. Runs go on."""
        self.close()
        return connector.disconnect(self.home)

    def _targets(self, name: str | None) -> list[Target]:
        if name is None and self.inventory_path is None:
            self.reporter.notice("No inventory was found, so the target is `local`: this machine.")
        targets = inventories.select(self.inventory, name)
        self._links.expect(targets[0])
        return targets

    def _target(self, name: str | None) -> Target:
        """One target. The default may be a group, which then stands for its first member."""
        first, *others = self._targets(name)
        if others and name:
            members = ", ".join(target["place"]["target"] for target in (first, *others))
            raise UsageError(f"{name} is a group, and this needs one target.", f"Choose with -t: {members}.")
        return first

    def nodes(self, target: str | None = None) -> list[str]:
        """The nodes that may have runs: all of the inventory's, or those of one target or group."""
        targets = inventories.select(self.inventory, target) if target else self.inventory["targets"].values()
        names = [found["node"] for found in targets]
        if not target and (not names or os.path.isdir(f"{self.home}/local")):
            names.append(LOCAL)
        # Two names for one login are one queue.
        return list({repr(self.inventory["nodes"][name]): name for name in reversed(names)}.values())[::-1]

    def _is_mine(self, item: Mapping[str, object]) -> bool:
        return (item["owner"], item["project"]) == (self.owner, self.project)

    def _cache(self, node: str) -> RunCache:
        return RunCache(self.home, self.inventory["nodes"][node])

    def _ambient(self, node: str) -> dict[str, str] | None:
        """On `local`, a command starts from this process's environment, as if it had been typed here."""
        if node != LOCAL:
            return None
        env = {name: value for name, value in os.environ.items() if name != "ORCHESTRATOR_RUN_ID"}
        # Whoever runs .venv/bin/orchestrator without activating it still has a `python`.
        return {
            **env,
            "PATH": f"{env.get('PATH', os.defpath)}:{os.path.dirname(sys.executable)}",
            "PWD": self.cwd,
        }

    def _ask_node(self, node: str, op: str, payload: bytes = b"", /, **args: Any) -> Reply:
        return self._links.call(node, op, args, payload)

    def _ask_target(self, target: Target, op: str, payload: bytes = b"", /, **args: Any) -> Reply:
        """Asks a container's agent. What comes back is not trusted: `conform` it."""
        return self._ask_node(
            target["node"], "container.call", payload, place=target["place"], op=op, args=args
        )

    def _ask_about(self, node: str, reference: str, op: str, payload: bytes = b"", /, **args: Any) -> Reply:
        """The same, for the container of one run."""
        return self._ask_node(
            node, "container.about_run", payload, run=reference, who=self._who, op=op, args=args
        )

    def _ask_with_record(self, node: str, reference: str, op: str, **args: Any) -> tuple[Record, Reply]:
        """The same, with the run's record in the same round trip. Before it starts, the reply is empty."""
        (record, result), payload = self._ask_node(
            node, "container.with_record", run=reference, who=self._who, op=op, args=args
        )
        self._homes[record["id"]] = node
        return record, Reply(result, payload)

    def _record(self, node: str, reference: str) -> Record:
        record: Record = self._ask_node(node, "runs.record", run=reference, who=self._who).result
        return record

    def _across(
        self, nodes: list[str], ask: Callable[[str], T]
    ) -> Iterator[tuple[str, T | OrchestratorError]]:
        return zip(nodes, each(ask, nodes), strict=True)

    def _reference(self, wanted: str | Mapping[str, Any]) -> str:
        """What the nodes are asked for. `SWEEP:best` needs all of them, so it is settled here."""
        if not isinstance(wanted, str):
            return str(wanted["id"])
        if not wanted.endswith(":best"):
            return wanted
        nodes, match = self._find(wanted.removesuffix(":best"), ["sweep"], look=["sweep"])
        best = self._found_sweep(nodes, match)["best"]
        if not (best and best["run"]):
            raise NotFound(
                f"The sweep {match['id']} has no good trial.",
                f"`orchestrator sweep show {match['id']}` says why.",
            )
        return best["run"]

    def _show_sweep(self, nodes: list[str], sweep_id: str) -> Sweep:
        return merge(all_of(lambda node: self._ask_node(node, "batches.sweep", batch=sweep_id).result, nodes))

    def _found_sweep(self, nodes: list[str], match: Match) -> Sweep:
        whole = len(nodes) == 1 and "sweep" in match
        return merge([match["sweep"]]) if whole else self._show_sweep(nodes, match["id"])

    def _find(
        self,
        wanted: str | Mapping[str, Any],
        kinds: list[Kind] = RUNS,
        target: str | None = None,
        *,
        look: Sequence[Kind] = (),
        live: bool = False,
    ) -> tuple[list[str], Match]:
        """What a reference means, and the nodes that have it. Only a sweep can be on several.

        A match of a kind in `look` may bring the thing itself.
        """
        reference = self._reference(wanted)
        nodes = self.nodes(target)
        homes = (
            node for node in nodes if self._homes.get(reference) == node or self._cache(node).get(reference)
        )
        if "run" in kinds and (known := next(homes, None)):
            return [known], Match(id=reference, kind="run", rank=0, created=0)
        found: list[tuple[str, Match]] = []
        failures = []
        query = {"reference": reference, "who": self._who, "kinds": kinds, "look": look, "live": live}
        for node, reply in self._across(nodes, lambda node: self._ask_node(node, "runs.find", **query)):
            if isinstance(reply, OrchestratorError):
                failures.append(reply)
                found += [
                    (node, match) for match in self._cache(node).find(reference, self._who) if "run" in kinds
                ]
            else:
                found += [(node, match) for match in reply.result]
        if failures and not found:
            raise failures[0]
        match = references.choose([match for _, match in found], reference, kinds[0])
        if match["rank"] and len(nodes) > 1:
            for failure in failures:
                self.reporter.notice(f"{failure.message} Going by what is known without it.")
        return list(dict.fromkeys(node for node, other in found if other["id"] == match["id"])), match

    def _locate(self, run: RunLike, target: str | None = None) -> tuple[str, str]:
        """A run's node, and a reference that it will understand. With one node, that takes no round trip."""
        nodes = self.nodes(target)
        if len(nodes) == 1:
            return nodes[0], self._reference(run)
        nodes, match = self._find(run, RUNS, target)
        return nodes[0], match["id"]

    def _destination(self, target: str | None, run: RunLike | None) -> tuple[Target, str | None]:
        """A target; or a run's, and its id."""
        if run is None:
            return self._target(target), None
        node, reference = self._locate(run, target)
        record = self._record(node, reference)
        return Target(node=node, place=place_of(record), groups=[]), record["id"]

    def _last_seen(self, node: str, reference: str, error: Unreachable) -> Run:
        """The cached run, or `error` if there is none."""
        cache = self._cache(node)
        with contextlib.suppress(NotFound):
            if run := cache.get(references.choose(cache.find(reference, self._who), reference)["id"]):
                return run
        raise error

    def _show_run(self, node: str, run_id: str) -> Run:
        try:
            return self._cache(node).put(self._ask_node(node, "runs.show", run=run_id, who=self._who).result)
        except Unreachable as error:
            found = self._last_seen(node, run_id, error)
            self.reporter.notice(f"{error.message} This is the run as last seen.")
            return found
