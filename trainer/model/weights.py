"""Weights whose gradients go straight into a fixed fp32 buffer, never through a bf16 copy."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from trainer.model.shape import Shape


@dataclass(frozen=True)
class Weight:
    value: Tensor
    gradient: Tensor | None

    def project(self, rows: Tensor) -> Tensor:
        return self.apply(_Project, rows)

    def gain(self) -> Tensor:
        return self.apply(_Gain)

    def apply(self, function: Any, *inputs: Tensor) -> Tensor:
        # A new leaf for each use makes autograd call the backward pass, and ties nothing to a stream.
        leaf = self.value.detach().requires_grad_(self.gradient is not None)
        result: Tensor = function.apply(leaf, self.gradient, *inputs)
        return result


class Weights:
    """Finds weights by name in a flat buffer of values and its twin of gradients."""

    def __init__(self, shape: Shape, values: Tensor, gradients: Tensor | None) -> None:
        self._values = shape.named(values)
        self._gradients = None if gradients is None else shape.named(gradients)

    def __call__(self, first: str, last: str = "") -> Weight:
        """One tensor, or all from `first` to `last` as one matrix."""
        gradient = _joined(self._gradients, first, last or first) if self._gradients else None
        return Weight(_joined(self._values, first, last or first), gradient)


def _joined(views: dict[str, Tensor], first: str, last: str) -> Tensor:
    start, end = views[f"{first}.weight"], views[f"{last}.weight"]
    rows = (end.storage_offset() - start.storage_offset()) // start.stride(0) + len(end)
    return start.as_strided((rows, *start.shape[1:]), start.stride())


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, gradient: Tensor | None, rows: Tensor) -> Tensor:
        ctx.save_for_backward(weight, rows)
        ctx.gradient = gradient
        return rows @ weight.T

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, None, Tensor | None]:
        weight, rows = ctx.saved_tensors
        if rows.is_cuda and rows.dtype != torch.float32:
            torch.addmm(ctx.gradient, upstream.T, rows, out_dtype=torch.float32, out=ctx.gradient)
        else:
            ctx.gradient.addmm_(upstream.T.float(), rows.float())
        return None, None, upstream @ weight if ctx.needs_input_grad[2] else None


class _Gain(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, gradient: Tensor | None) -> Tensor:
        ctx.gradient = gradient
        return weight.to(torch.float32, copy=True)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, None]:
        ctx.gradient.add_(upstream)
        return None, None
