"""Projections in 8-bit floating point, each tensor scaled by its own largest value."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from trainer.model.weights import Weight


@triton.jit
def _peaks(source: tl.tensor, peaks: tl.tensor, count: int, SPAN: tl.constexpr) -> None:
    at = tl.program_id(0) * SPAN + tl.arange(0, SPAN)
    tl.store(peaks + tl.program_id(0), tl.max(tl.abs(tl.load(source + at, at < count, 0.0).to(tl.float32))))


@triton.jit
def _add(total: tl.tensor, part: tl.tensor, count: int, SPAN: tl.constexpr) -> None:
    """Torch does not vectorise a sum of two types."""
    at = tl.program_id(0) * SPAN + tl.arange(0, SPAN)
    tl.store(total + at, tl.load(total + at, at < count) + tl.load(part + at, at < count), at < count)


@triton.jit
def _cast_both_ways(
    source: tl.tensor,
    scale: tl.tensor,
    straight: tl.tensor,
    transposed: tl.tensor,
    rows: int,
    columns: int,
    SIDE: tl.constexpr,
) -> None:
    row = tl.program_id(1).to(tl.int64) * SIDE + tl.arange(0, SIDE)[:, None]
    column = tl.program_id(0).to(tl.int64) * SIDE + tl.arange(0, SIDE)[None, :]
    inside = (row < rows) & (column < columns)
    values = tl.load(source + row * columns + column, inside).to(tl.float32) * (1.0 / tl.load(scale))
    narrow = values.to(straight.dtype.element_ty)
    tl.store(straight + row * columns + column, narrow, inside)
    tl.store(transposed + column * rows + row, narrow, inside)


def _quantise(matrix: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """The matrix, its transpose and their scale: 8-bit products need the summed axis contiguous."""
    matrix = matrix.contiguous()
    rows, columns = matrix.shape
    peaks = matrix.new_empty(triton.cdiv(matrix.numel(), 8192), dtype=torch.float32)
    _peaks[(len(peaks),)](matrix, peaks, matrix.numel(), 8192, num_warps=8)
    scale = peaks.amax().clamp(min=1e-20) / torch.finfo(dtype).max
    straight, transposed = (
        matrix.new_empty(rows, columns, dtype=dtype),
        matrix.new_empty(columns, rows, dtype=dtype),
    )
    grid = (triton.cdiv(columns, 128), triton.cdiv(rows, 128))
    _cast_both_ways[grid](matrix, scale, straight, transposed, rows, columns, 128, num_warps=8)
    return straight, transposed, scale


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, gradient: Tensor, rows: Tensor) -> Tensor:
        rows8, rows8_t, rows_scale = _quantise(rows, torch.float8_e4m3fn)
        weight8, weight8_t, weight_scale = _quantise(weight, torch.float8_e4m3fn)
        ctx.save_for_backward(rows8_t, rows_scale, weight8_t, weight_scale)
        ctx.gradient = gradient
        return torch._scaled_mm(
            rows8, weight8.T, rows_scale, weight_scale, out_dtype=rows.dtype, use_fast_accum=True
        )

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, None, Tensor]:
        rows8_t, rows_scale, weight8_t, weight_scale = ctx.saved_tensors
        upstream8, upstream8_t, scale = _quantise(upstream, torch.float8_e5m2)
        part = torch._scaled_mm(upstream8_t, rows8_t.T, scale, rows_scale, out_dtype=upstream.dtype)
        _add[(triton.cdiv(part.numel(), 2048),)](ctx.gradient, part, part.numel(), 2048)
        return (
            None,
            None,
            torch._scaled_mm(upstream8, weight8_t.T, scale, weight_scale, out_dtype=upstream.dtype),
        )


def project(weight: Weight, rows: Tensor) -> Tensor:
    if any(size % 16 for size in (len(rows), *weight.value.shape)):
        return weight.project(rows)  # 8-bit products take only multiples of 16
    return weight.apply(_Project, rows)
