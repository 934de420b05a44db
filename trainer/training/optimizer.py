"""Fused AdamW on flat fp32 buffers, and the learning-rate schedule."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adamw import adamw


@dataclass
class State:
    """All that training changes."""

    weights: Tensor
    first_moment: Tensor
    second_moment: Tensor
    step: int = 0

    @classmethod
    def fresh(cls, weights: Tensor) -> "State":
        return cls(weights, torch.zeros_like(weights), torch.zeros_like(weights))

    @property
    def buffers(self) -> dict[str, Tensor]:
        return {
            "weights": self.weights,
            "first_moment": self.first_moment,
            "second_moment": self.second_moment,
        }

    def update(self, gradients: Tensor, divisor: float, rate: float) -> None:
        """One step along gradients / divisor; the kernel does the division."""
        adamw(
            [self.weights],
            [gradients],
            [self.first_moment],
            [self.second_moment],
            [],
            [gradients.new_full((), self.step)],
            fused=True,
            grad_scale=gradients.new_full((), divisor),
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
        self.step += 1


def learning_rate(step: int, steps: int, peak: float, warmup: float) -> float:
    """For the update that follows `step` finished ones: a straight rise, then half a cosine."""
    rising = math.ceil(warmup * steps)
    if step < rising:
        return peak * (step + 1) / rising
    return peak * (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2


def length(flat: Tensor) -> float:
    """The Euclidean norm. On a CPU in parts, because its running fp32 sum loses digits."""
    parts = [flat] if flat.is_cuda else torch.split(flat, 1 << 16)
    return math.hypot(*(float(torch.linalg.vector_norm(part)) for part in parts))
