"""One CUDA graph for each of a few fixed sizes. A replay runs no Python, so it cannot compile."""

from collections.abc import Callable, Sequence
from itertools import product

import torch

from trainer.errors import TrainerError
from trainer.lanes import Lane

Size = tuple[int, ...]
Step = Callable[[Size], None]


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def fractions(largest: int, count: int) -> list[int]:
    return [largest * n // count for n in range(1, count + 1)]


class Graphs:
    """Captures `step` at each combination of the axes' sizes, so that a short batch pays for little padding.

    `trial(size, step)` loads repeatable inputs, calls the step it is given and returns what came out.
    Build this on the main thread while no other thread runs: the first calls compile.
    """

    def __init__(
        self, lane: Lane, axes: Sequence[list[int]], step: Step, trial: Callable[[Size, Step], torch.Tensor]
    ) -> None:
        self._axes = axes
        # Largest first, so that the others fit in its memory. They never run at the same time.
        self._graphs = {size: torch.cuda.CUDAGraph() for size in sorted(product(*axes), reverse=True)}
        # Each device and each layout of the inputs counts as a recompilation.
        with lane.entered(), torch._dynamo.config.patch(recompile_limit=256):
            expected = {size: trial(size, step) for size in self._graphs}
            pool = torch.cuda.graph_pool_handle()
            for size, graph in self._graphs.items():
                with torch.cuda.graph(graph, pool, lane.stream, capture_error_mode="thread_local"):
                    step(size)
            for size, wanted in expected.items():
                error = float((trial(size, self.replay) - wanted).norm() / wanted.norm())
                if not error < 1e-2:
                    raise TrainerError(
                        f"a CUDA graph on {lane.device} differs from the step it recorded, "
                        f"by {error:.2g} at size {size}. Run with compile=false."
                    )

    def replay(self, needed: Size) -> None:
        size = (min(n for n in axis if n >= least) for axis, least in zip(self._axes, needed, strict=True))
        self._graphs[tuple(size)].replay()
