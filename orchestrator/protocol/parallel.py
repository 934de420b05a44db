"""Asks several machines at once, so that a slow one delays no other."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from orchestrator.protocol.errors import OrchestratorError, explained

Item = TypeVar("Item")
Result = TypeVar("Result")


def each(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result | OrchestratorError]:
    """Each item's result or failure, in order. Daemon threads, unlike a pool's, do not hold up Ctrl-C."""
    work = list(items)
    results: dict[int, Result | OrchestratorError] = {}

    def run(index: int) -> None:
        try:
            results[index] = function(work[index])
        except Exception as error:
            results[index] = explained(error)

    threads = [threading.Thread(target=run, args=(index,), daemon=True) for index in range(1, len(work))]
    for thread in threads:
        thread.start()
    if work:
        run(0)
    for thread in threads:
        thread.join()
    return [results[index] for index in range(len(work))]


def all_of(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """As `each`, but raises the first failure."""
    results = []
    for result in each(function, items):
        if isinstance(result, OrchestratorError):
            raise result
        results.append(result)
    return results


def in_background(function: Callable[[], object], delay: float = 0.0) -> None:
    timer = threading.Timer(delay, function)
    timer.daemon = True
    timer.start()
