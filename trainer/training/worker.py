"""A worker: one drafter replica on one device, summing gradients into its own fp32 buffer."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from trainer.data.corpus import Document
from trainer.data.sampling import Sample
from trainer.graphs import Graphs, Size, Step, fractions
from trainer.lanes import Lane
from trainer.model.drafter import Drafter, Vocabulary
from trainer.model.kernels import Kernels
from trainer.model.loss import TOTALS, Objective, accumulate
from trainer.model.packing import Pack, pack
from trainer.model.shape import Shape

ANCHOR_SIZES = 16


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
        axes = [fractions(anchors, ANCHOR_SIZES), fractions(context, 2)]
        self._graphs = Graphs(self.lane, axes, self._fixed_step, self._trial)
        self.clear()

    def work(self, packs: Sequence[Pack]) -> None:
        for item in packs:
            if self._graphs:
                self._fixed.overwrite(item)
                self._graphs.replay((len(item.table), len(item.positions)))
            else:
                self.totals += accumulate(self._drafter, item.to(self.lane.device), self._objective)

    def clear(self) -> None:
        self.gradients.zero_()
        self.totals.zero_()

    def _fixed_step(self, size: Size) -> None:
        anchors, context = size
        fixed = Pack([self._fixed.features[0][:context]], self._fixed.positions, self._fixed.table[:anchors])
        self.totals += accumulate(self._drafter, fixed, self._objective)

    def _trial(self, size: Size, step: Step) -> Tensor:
        """A sample of the gradient for a made-up document."""
        (anchors, context), shape, chance = size, self._drafter.shape, np.random.default_rng(size)
        document = Document(chance.integers(shape.vocabulary, size=context), np.ones(context, dtype=np.bool_))
        sample = Sample(document, np.sort(chance.integers(context - 1, size=anchors)))
        features = torch.empty_like(self._fixed.features[0])
        features.normal_(generator=torch.Generator(features.device).manual_seed(sum(size)))
        self.clear()
        self._fixed.overwrite(next(pack([sample], [features], shape.block_size, anchors, context)))
        step(size)
        return self.gradients[:: len(self.gradients) >> 17 | 1].clone()
