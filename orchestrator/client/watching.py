"""`show`, `wait` and `stop`, which take a run, a sweep or a playbook; and a node's runs as they change."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, overload

from orchestrator.client.sweep_reports import Playbook, Sweep
from orchestrator.client.sweeps import Sweeps
from orchestrator.protocol.errors import UsageError
from orchestrator.protocol.parallel import all_of
from orchestrator.protocol.records import GRACE_SECONDS
from orchestrator.protocol.references import ANYTHING, RUNS
from orchestrator.protocol.views import Run, is_finished

_WATCH_SECONDS = 20.0


class Update(NamedTuple):
    runs: list[Run]
    gone: list[str]
    listed: bool = False  # every run of the node has now been given


class Watching(Sweeps):
    @overload
    def show(self, what: Run, *, target: str | None = None) -> Run: ...
    @overload
    def show(self, what: Sweep, *, target: str | None = None) -> Sweep: ...
    @overload
    def show(self, what: Playbook, *, target: str | None = None) -> Playbook: ...
    @overload
    def show(self, what: str = "last", *, target: str | None = None) -> Any: ...
    def show(self, what: str | Run | Sweep | Playbook = "last", *, target: str | None = None) -> Any:
        """As it is now. A run whose target cannot be reached comes as last seen, marked `stale`."""
        nodes, match = self._find(what, ANYTHING, target, look=[*RUNS, "sweep"])
        if match["kind"] == "sweep":
            return self._found_sweep(nodes, match)
        if match["kind"] == "playbook":
            return self._show_playbook(nodes, match["id"])
        run = (
            self._cache(nodes[0]).put(match["run"])
            if "run" in match
            else self._show_run(nodes[0], match["id"])
        )
        return self._whole(self._show_run, run)

    @overload
    def wait(self, what: Run, *, target: str | None = None) -> Run: ...
    @overload
    def wait(self, what: Sweep, *, target: str | None = None) -> Sweep: ...
    @overload
    def wait(self, what: Playbook, *, target: str | None = None) -> Playbook: ...
    @overload
    def wait(self, what: str = "last", *, target: str | None = None) -> Any: ...
    def wait(self, what: str | Run | Sweep | Playbook = "last", *, target: str | None = None) -> Any:
        """Returns it when it has ended. An outage of up to a quarter of an hour is ridden out."""
        nodes, match = self._find(what, ANYTHING, target, look=RUNS)
        if match["kind"] == "sweep":
            return self._wait_batch(match["id"], self._show_sweep)
        if match["kind"] == "playbook":
            return self._wait_batch(match["id"], self._show_playbook)
        over = "run" in match and is_finished(match["run"])
        run = self._cache(nodes[0]).put(match["run"]) if over else self._wait_run(nodes[0], match["id"])
        return self._whole(self._wait_run, run)

    def stop(
        self,
        what: str | Run | Sweep | Playbook,
        *,
        grace: float = GRACE_SECONDS,
        any_owner: bool = False,
        target: str | None = None,
    ) -> Any:
        """Sends TERM, waits up to `grace` seconds, then kills the whole tree. Returns it when it is gone.

        If its container is down, the node keeps the request, and it comes back unfinished.
        """
        if not 0 <= grace <= 86400:
            raise UsageError("The grace period must be from 0 seconds to a day.")
        nodes, match = self._find(what, ANYTHING, target, look=RUNS, live=True)
        if match["kind"] == "sweep":
            return self._stop_batch(nodes, match["id"], grace, any_owner, self._show_sweep)
        if match["kind"] == "playbook":
            return self._stop_batch(nodes, match["id"], grace, any_owner, self._show_playbook)
        stop = functools.partial(self._stop_run, grace=grace, any_owner=any_owner)
        known = match.get("run") or self._cache(nodes[0]).get(match["id"])
        return self._whole(stop, known if known and known["gang"] else stop(nodes[0], match["id"]))

    def _whole(self, verb: Callable[[str, str], Run], run: Run) -> Run:
        """The run; or the job that spans containers which it is part of, after `verb` on each member."""
        if not run["gang"]:
            return run
        from orchestrator.client import gangs

        return gangs.whole(all_of(lambda member: verb(*member), gangs.members(self, run)))

    def watch(self, node: str) -> Iterator[Update]:
        """One node's runs: the latest, then all, then each change as it happens.

        Raises when the node is lost.
        """
        for update in self._updates(node):
            self._homes.update((run["id"], node) for run in update.runs)
            yield update

    def _updates(self, node: str) -> Iterator[Update]:
        yield Update(self._current_runs(node), [])
        after, cursor = "", None
        while after is not None:
            page = self._ask_node(node, "listing.page", after=after).result
            after, cursor = page["next"], page["cursor"] if cursor is None else cursor
            yield Update(page["runs"], [], listed=after is None)
        while True:
            news = self._ask_node(node, "listing.changes", cursor=cursor, wait=_WATCH_SECONDS).result
            cursor = news["cursor"]
            yield Update(news["runs"], news["gone"])

    def last_seen(self, node: str) -> list[Run]:
        """A node's runs from this machine's cache, all `stale`. It asks nobody, so it is instant."""
        return self._cache(node).runs()
