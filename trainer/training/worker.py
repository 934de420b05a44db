"""A worker: one drafter replica on one device, summing gradients into its own fp32 buffer."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from trainer.data.corpus import Document
from trainer.data.sampling import Sample
from trainer.graphs import Graphs, Step
from trainer.lanes import Lane
from trainer.model.drafter import Drafter, Vocabulary
from trainer.model.kernels import Kernels
from trainer.model.loss import TOTALS, Objective, accumulate
from trainer.model.packing import Pack, pack
from trainer.model.shape import Shape


class Worker:
    def __init__(
        self,
        lane: Lane,
        shape: Shape,
        values: Tensor,
        vocabulary: Vocabulary,
        kernels: Kernels,
        objective: Objective,
    ) -> None:
        self.lane = lane
        self.gradients = torch.zeros_like(values, dtype=torch.float32)
        self.totals = torch.zeros(len(TOTALS), dtype=torch.float64, device=lane.device)
        self._drafter = Drafter(shape, values, vocabulary, self.gradients, kernels)
        self._objective = objective
        self._graphs: Graphs | None = None

    def warm_up(self, anchors: int, context: int) -> None:
        """Compile forward and backward, and capture them, for packs up to this size."""
        shape, device = self._drafter.shape, self.lane.device
        self._fixed = Pack(
            [self._drafter.vocabulary.head.new_zeros(context, len(shape.taps) * shape.hidden)],
            torch.zeros(context, dtype=torch.int64, device=device),
            torch.zeros(anchors, 2 + shape.block_size, dtype=torch.int64, device=device),
        )
        self._graphs = Graphs(self.lane, anchors, self._fixed_step, self._trial)
        self.clear()

    def work(self, packs: Sequence[Pack]) -> None:
        for item in packs:
            if self._graphs:
                self._fixed.overwrite(item)
                self._graphs.replay(len(item.table))
            else:
                self.totals += accumulate(self._drafter, item.to(self.lane.device), self._objective)

    def clear(self) -> None:
        self.gradients.zero_()
        self.totals.zero_()

    def _fixed_step(self, size: int) -> None:
        fixed = Pack(self._fixed.features, self._fixed.positions, self._fixed.table[:size])
        self.totals += accumulate(self._drafter, fixed, self._objective)

    def _trial(self, size: int, step: Step) -> Tensor:
        """A sample of the gradient for a made-up document."""
        shape, buffer, chance = self._drafter.shape, self._fixed.features[0], np.random.default_rng(size)
        document = Document(
            chance.integers(shape.vocabulary, size=len(buffer)), np.ones(len(buffer), dtype=np.bool_)
        )
        sample = Sample(document, np.sort(chance.integers(len(buffer) - 1, size=size)))
        features = torch.empty_like(buffer).normal_(
            generator=torch.Generator(buffer.device).manual_seed(size)
        )
        self.clear()
        self._fixed.overwrite(next(pack([sample], [features], shape.block_size, size, len(buffer))))
        step(size)
        return self.gradients[::997].clone()
