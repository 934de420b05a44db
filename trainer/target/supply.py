"""Threads that work ahead on hidden states, from the target or from the cache."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from torch import Tensor

from trainer.data.corpus import Document
from trainer.hardware import Hardware
from trainer.lanes import Lane, results
from trainer.target.cache import Cache
from trainer.target.online import OnlineTarget

T = TypeVar("T")
Source = Callable[[Sequence[Document]], list[Tensor]]
_BATCHES_AHEAD = 1


class Supply:
    def __init__(self, sources: dict[Lane, Source]) -> None:
        self._sources = sources
        self._turn = 0

    @classmethod
    def online(cls, model: Any, taps: Sequence[int], hardware: Hardware, longest: int) -> "Supply":
        lanes = [Lane(f"target-{n}", device) for n, device in enumerate(hardware.targets)]
        return cls({lane: OnlineTarget(model, taps, lane, longest, hardware.fast) for lane in lanes})

    @classmethod
    def cached(cls, cache: Cache, hardware: Hardware) -> "Supply":
        lanes = [Lane(f"cache-{n}", device) for n, device in enumerate(dict.fromkeys(hardware.workers))]
        return cls({lane: partial(cache.read, lane.device) for lane in lanes})

    def stream(
        self, batches: Iterable[T], documents_of: Callable[[T], Sequence[Document]]
    ) -> Iterator[tuple[T, list[Tensor]]]:
        """Each batch with its documents' states. A bounded queue of later batches is under way meanwhile."""
        queue: deque[tuple[T, list[Future[list[Tensor]]]]] = deque()
        for batch in batches:
            queue.append((batch, self._request(documents_of(batch))))
            if len(queue) > _BATCHES_AHEAD:
                yield _collect(*queue.popleft())
        while queue:
            yield _collect(*queue.popleft())

    def close(self) -> None:
        for lane in self._sources:
            lane.close()

    def _request(self, documents: Sequence[Document]) -> list[Future[list[Tensor]]]:
        lanes = list(self._sources)
        # Taking turns evens out batches that do not divide among the lanes.
        order = lanes[self._turn :] + lanes[: self._turn]
        self._turn = (self._turn + len(documents)) % len(lanes)
        return [lane.submit(self._sources[lane], documents[n :: len(lanes)]) for n, lane in enumerate(order)]


def _collect(batch: T, futures: list[Future[list[Tensor]]]) -> tuple[T, list[Tensor]]:
    shares = results(futures)
    return batch, [shares[n % len(shares)][n // len(shares)] for n in range(sum(map(len, shares)))]
