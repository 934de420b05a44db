"""The workers of one process, as the main thread sees them."""

from collections.abc import Sequence

from torch import Tensor

from trainer.config import Config
from trainer.data.sampling import Sample
from trainer.graphs import round_up
from trainer.hardware import Hardware
from trainer.lanes import Lane, results
from trainer.model.attention import TILE
from trainer.model.drafter import Drafter, Vocabulary
from trainer.model.kernels import PLAIN, fast_kernels
from trainer.model.loss import Objective
from trainer.model.packing import pack
from trainer.model.shape import Shape
from trainer.training.worker import ANCHOR_SIZES, Worker


class Team:
    """Building it warms the workers up, one at a time, before any of their threads exists."""

    def __init__(
        self,
        config: Config,
        hardware: Hardware,
        shape: Shape,
        weights: Tensor,
        vocabulary: Vocabulary,
        longest: int,
    ) -> None:
        self._shape, self._hardware = shape, hardware
        self._anchors = round_up(config.pack_anchors, 2 * TILE) if hardware.fast else config.pack_anchors
        # Room for a pack's worth of the longest documents, and for many short ones.
        documents = max(1, min(self._anchors // min(config.anchors, longest), config.batch_size))
        self._context = round_up(
            max(min(documents * longest, 8 * self._anchors), longest, 2 * self._anchors), TILE
        )
        # Workers on one device share its weights, which they only read.
        self._values = {
            device: weights.to(device, hardware.dtype) for device in dict.fromkeys(hardware.workers)
        }
        tables = {device: vocabulary.to(device) for device in self._values}
        kernels = fast_kernels(self._anchors * shape.block_size, hardware.fp8) if hardware.fast else PLAIN
        objective = Objective(config.loss, config.decay, config.dpace_alpha)
        self._workers = [
            Worker(
                Lane(f"worker-{n}", device), shape, self._values[device], tables[device], kernels, objective
            )
            for n, device in enumerate(hardware.workers)
        ]
        if hardware.fast:
            for worker in self._workers:
                worker.warm_up(self._anchors, self._context)
        self.drafter = Drafter(shape, self._values[hardware.main], tables[hardware.main])

    def gradients(self, samples: Sequence[Sample], features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The summed gradient of the loss's numerator, and the TOTALS, on the main device."""
        size = self._pack_size(sum(len(sample.anchors) for sample in samples))
        packs = list(pack(samples, features, self._shape.block_size, size, self._context))
        # Dealt in a fixed order, not taken from a queue, so that sums round the same way in every run.
        first, *others = busy = self._workers[: max(1, len(packs))]
        results([worker.lane.submit(worker.work, packs[n :: len(busy)]) for n, worker in enumerate(busy)])
        for worker in others:
            first.gradients += worker.gradients.to(first.lane.device)
            first.totals += worker.totals.to(first.lane.device)
            worker.clear()
        return first.gradients, first.totals

    def publish(self, weights: Tensor) -> None:
        """Give every device the new weights, and start the next step's sums from zero."""
        main = self._values[self._hardware.main].copy_(weights)
        for values in self._values.values():
            values.copy_(main)
        self._workers[0].clear()

    def close(self) -> None:
        for worker in self._workers:
            worker.lane.close()

    def _pack_size(self, anchors: int) -> int:
        """Smaller than a full pack where that gives everything that runs in parallel an equal share."""
        on_cpu = self._hardware.main.type == "cpu"
        parallel = len(self._workers) if on_cpu else len(self._values)
        if parallel == 1 or not anchors:
            return self._anchors
        packs = round_up(-(-anchors // self._anchors), parallel)
        return round_up(-(-anchors // packs), self._anchors // ANCHOR_SIZES if self._hardware.fast else 1)
