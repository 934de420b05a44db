"""Averages the steps between two metric lines."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class Meter:
    def __init__(self) -> None:
        self._sums: Counter[str] = Counter()
        self._since = time.perf_counter()

    def add(self, totals: dict[str, float]) -> None:
        self._sums.update(totals)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep evaluation out of the throughput."""
        start = time.perf_counter()
        yield
        self._since += time.perf_counter() - start

    def take(self) -> dict[str, float]:
        sums, seconds = self._sums, time.perf_counter() - self._since
        self._sums, self._since = Counter(), self._since + seconds
        return {
            "loss": sums["numerator"] / sums["denominator"],
            "accuracy": sums["correct"] / sums["labels"],
            "anchors_per_second": sums["anchors"] / seconds,
            "tokens_per_second": sums["tokens"] / seconds,
        }
