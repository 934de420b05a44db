"""The paper's loss and D-PACE, as sums that add up over micro-batches, workers and ranks."""

from dataclasses import dataclass

import torch
from torch import Tensor

from trainer.model.drafter import Drafter
from trainer.model.operations import pad_rows
from trainer.model.packing import IGNORED, Pack

# Enough rows to keep every multiprocessor busy, or to stay near a CPU's cache.
_HEAD_ROWS = {"cuda": 4096, "cpu": 512}
TOTALS = ("numerator", "denominator", "correct", "labels", "anchors")


@dataclass(frozen=True)
class Objective:
    kind: str
    gamma: float
    alpha: float = 0.5

    def weigh(self, losses: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
        """Each slot's weight, and this batch's part of the divisor."""
        if self.kind == "dpace":
            smoothed = torch.where(counted, self.alpha + (1 - self.alpha) * torch.exp(-losses), 1.0)
            reach = smoothed.cumprod(1) * counted
            return reach.flip(1).cumsum(1).flip(1) * counted, counted.sum()
        weights = torch.exp(-torch.arange(losses.shape[1], device=losses.device) / self.gamma) * counted
        return weights, weights.sum()


def accumulate(drafter: Drafter, pack: Pack, objective: Objective) -> Tensor:
    """Add the gradient of the loss's numerator to the drafter's buffer. Returns the TOTALS."""
    context = pad_rows(drafter.context(pack.joined_features()), len(pack.positions))
    hidden = drafter.draft(context, pack.positions, pack.blocks())
    with torch.no_grad():
        counted = pack.labels != IGNORED
        losses, correct, slope = _through_head(drafter, hidden, pack.labels.flatten())
        losses, correct = losses.view_as(counted), correct.view_as(counted) & counted
        weights, divisor = objective.weigh(losses, counted)
        torch.mul(slope, weights.view(-1, 1), out=slope)
    hidden.backward(slope)
    sums = [(weights * losses).sum(), divisor, correct.sum(), counted.sum(), counted.any(1).sum()]
    return torch.stack([total.double() for total in sums])


def _through_head(drafter: Drafter, hidden: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Losses, hits and d(loss)/d(hidden), a chunk at a time: logits are neither kept nor recomputed."""
    head, kernels = drafter.vocabulary.head, drafter.kernels
    losses = hidden.new_zeros(len(hidden), dtype=torch.float32)
    correct, slope = torch.zeros_like(losses, dtype=torch.bool), torch.zeros_like(hidden)
    chunks = -(-len(hidden) // _HEAD_ROWS[hidden.device.type])
    selections: list[slice] | tuple[Tensor, ...]
    if kernels.fixed_shapes:
        size = -(-len(hidden) // chunks)
        selections = [slice(start, start + size) for start in range(0, len(hidden), size)]
    else:
        selections = (labels != IGNORED).nonzero()[:, 0].chunk(chunks)
    for rows in selections:
        losses[rows], correct[rows], logits = kernels.softmax_gradient(
            hidden[rows] @ head.T, labels[rows].clamp(min=0)
        )
        slope[rows] = logits @ head
        del logits  # or two chunks of logits would be alive at once
    return losses, correct, slope
