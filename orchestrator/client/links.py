"""This client's connections to the links, and what it does when one drops."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from orchestrator.client.reporter import Reporter
from orchestrator.config.inventory import Target
from orchestrator.protocol.endpoints import Endpoint
from orchestrator.protocol.errors import ConnectionLost, ContainerDown, Unreachable, UsageError
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.peer import Call, Peer
from orchestrator.protocol.units import parse_duration
from orchestrator.transport import connector

_QUICK_SECONDS = 2.0
_IN_FLIGHT = 8
Request = tuple[str, dict[str, Any], bytes]


def patience(default: float) -> float:
    """How long to ride out an outage, unless $ORCHESTRATOR_PATIENCE says otherwise."""
    try:
        return parse_duration(os.environ.get("ORCHESTRATOR_PATIENCE") or default)
    except ValueError as error:
        raise UsageError(f"$ORCHESTRATOR_PATIENCE: {error}.") from None


class Outage:
    """Paces the tries during one outage, and says when it begins and ends."""

    def __init__(self, reporter: Reporter, seconds: float) -> None:
        self._reporter = reporter
        self._seconds = seconds
        self._since: float | None = None
        self._announced = False

    @property
    def ongoing(self) -> bool:
        return self._since is not None

    def bear(self, error: Unreachable) -> None:
        """Waits before the next try, or raises `error` when patience has run out."""
        if self._since is None:
            self._since = time.monotonic()
            return
        lasted = time.monotonic() - self._since
        if lasted > self._seconds:
            raise error
        if not self._announced:
            self._announced = True
            self._reporter.notice(f"{error.message} Trying again.")
        time.sleep(min(5.0, 0.2 + lasted / 4))

    def end(self) -> None:
        if self._announced:
            self._reporter.notice("Connected again.")
        self._since, self._announced = None, False


class Links:
    def __init__(self, nodes: dict[str, Endpoint], home: str, reporter: Reporter) -> None:
        self._nodes = nodes
        self._home = home
        self._reporter = reporter
        self._peers: dict[str, Peer] = {}
        self._locks: dict[str, threading.Lock] = {}
        self._slow_failures: dict[str, tuple[float, Unreachable | None]] = {}
        self._one_question = threading.Lock()
        self._expected: dict[str, list[int]] = {}

    def expect(self, target: Target) -> None:
        """Names the container that is likeliest to be asked for on its node."""
        self._expected[target["node"]] = [vmid] if (vmid := target["place"]["vmid"]) else []

    def _ask(self, question: str, secret: bool) -> str | None:
        with self._one_question:
            return self._reporter.ask(question, secret)

    def peer(self, node: str) -> Peer:
        with self._locks.setdefault(node, threading.Lock()):
            if node not in self._peers or self._peers[node].closed:
                expected = self._expected.get(node, [])
                self._peers[node] = connector.connect(
                    node, self._nodes[node], self._home, expected, self._ask
                )
            return self._peers[node]

    def call_once(
        self,
        node: str,
        op: str,
        args: dict[str, Any],
        payload: bytes = b"",
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Reply:
        peer = self.peer(node)
        try:
            call = peer.send(op, args, payload)
            meanwhile()
            return call.reply()
        except ConnectionLost:
            peer.close()  # the link is on its way out
            raise

    def call(self, node: str, op: str, args: dict[str, Any], payload: bytes = b"") -> Reply:
        """For requests that can be repeated.

        A link found dead at once is replaced; a silent node is not waited for twice.
        """
        started = time.monotonic()
        failed_at, failure = self._slow_failures.get(node, (0.0, None))
        if failure and started - failed_at < _QUICK_SECONDS:
            raise failure
        try:
            return self.call_once(node, op, args, payload)
        except Unreachable as error:
            if time.monotonic() - started > _QUICK_SECONDS and not isinstance(error, ContainerDown):
                self._slow_failures[node] = (time.monotonic(), error)
                raise
            if not isinstance(error, ConnectionLost):
                raise
        return self.call_once(node, op, args, payload)

    def pipeline(self, node: str, requests: Iterable[Request]) -> Iterator[Reply]:
        """Replies in order. Several requests are under way, so round trips do not pace bulk data."""
        peer, calls = self.peer(node), deque[Call]()
        try:
            for request in requests:
                calls.append(peer.send(*request))
                if len(calls) >= _IN_FLIGHT:
                    yield calls.popleft().reply()
            while calls:
                yield calls.popleft().reply()
        except ConnectionLost:
            peer.close()
            raise

    def close(self) -> None:
        for peer in list(self._peers.values()):
            peer.close()
