"""One CUDA graph for each of a few fixed sizes. A replay runs no Python, so it cannot compile."""

import bisect
from collections.abc import Callable

import torch

from trainer.errors import TrainerError
from trainer.lanes import Lane

Step = Callable[[int], None]
SIZES = 8


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


class Graphs:
    """Captures `step` at eight sizes up to `largest`, so that a short batch pays for little padding.

    `trial(size, step)` loads repeatable inputs, calls the step it is given and returns what came out.
    Build this on the main thread while no other thread runs: the first calls compile.
    """

    def __init__(
        self, lane: Lane, largest: int, step: Step, trial: Callable[[int, Step], torch.Tensor]
    ) -> None:
        self._sizes = [largest * n // SIZES for n in range(1, SIZES + 1)]
        self._graphs = {size: torch.cuda.CUDAGraph() for size in reversed(self._sizes)}
        # Each device and each layout of the inputs counts as a recompilation.
        with lane.entered(), torch._dynamo.config.patch(recompile_limit=256):
            expected = {size: trial(size, step) for size in self._graphs}
            # Largest first, so that the others fit in its memory. They never run at the same time.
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

    def replay(self, needed: int) -> None:
        self._graphs[self._sizes[bisect.bisect_left(self._sizes, needed)]].replay()
