"""The two operations that compile badly, because their results are two halves joined."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_SPAN = 1024
_HEADS_AT_ONCE = 32


@triton.jit
def _swiglu(
    source: tl.tensor, upstream: tl.tensor, result: tl.tensor, WIDTH: tl.constexpr, SPAN: tl.constexpr
) -> None:
    """Forward without `upstream`, backward with it."""
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * SPAN + tl.arange(0, SPAN)
    inside, narrow, wide = columns < WIDTH, row * WIDTH + columns, row * 2 * WIDTH + columns
    gate, up = (
        tl.load(source + wide, inside).to(tl.float32),
        tl.load(source + wide + WIDTH, inside).to(tl.float32),
    )
    opening = tl.sigmoid(gate)
    if upstream is None:
        tl.store(result + narrow, gate * opening * up, inside)
    else:
        slope = tl.load(upstream + narrow, inside).to(tl.float32) * opening
        tl.store(result + wide, slope * up * (1 + gate * (1 - opening)), inside)
        tl.store(result + wide + WIDTH, slope * gate, inside)


def _launch_swiglu(source: Tensor, upstream: Tensor | None, result: Tensor) -> Tensor:
    width = source.shape[1] // 2
    _swiglu[len(source), triton.cdiv(width, _SPAN)](source, upstream, result, width, _SPAN)
    return result


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Tensor) -> Tensor:
        ctx.save_for_backward(source := source.contiguous())
        return _launch_swiglu(source, None, source.new_empty(len(source), source.shape[1] // 2))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        (source,) = ctx.saved_tensors
        return _launch_swiglu(source, upstream.contiguous(), torch.empty_like(source))


@triton.jit
def _norm_rotate(
    source: tl.tensor,
    gains: tl.tensor,
    cosines: tl.tensor,
    sines: tl.tensor,
    upstream: tl.tensor,
    result: tl.tensor,
    gain_sums: tl.tensor,
    count: int,
    EPS: tl.constexpr,
    HEADS: tl.constexpr,
    HALF: tl.constexpr,
    PADDED: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    """Forward without `upstream`, backward with it. `a` and `b` are the two halves of each head."""
    heads = tl.program_id(0).to(tl.int64) * AT_ONCE + tl.arange(0, AT_ONCE)[:, None]
    channels = tl.arange(0, PADDED)[None, :]
    used = channels < HALF
    inside, at, angle = (heads < count) & used, heads * 2 * HALF + channels, heads // HEADS * HALF + channels
    a, b = (
        tl.load(source + at, inside, 0.0).to(tl.float32),
        tl.load(source + at + HALF, inside, 0.0).to(tl.float32),
    )
    gain_a, gain_b = tl.load(gains + channels, used, 0.0), tl.load(gains + HALF + channels, used, 0.0)
    cos, sin = tl.load(cosines + angle, inside, 0.0), tl.load(sines + angle, inside, 0.0)
    scale = tl.rsqrt(tl.sum(a * a + b * b, 1, keep_dims=True) / (2 * HALF) + EPS)
    a, b = a * scale, b * scale
    if upstream is None:
        tl.store(result + at, a * gain_a * cos - b * gain_b * sin, inside)
        tl.store(result + at + HALF, b * gain_b * cos + a * gain_a * sin, inside)
    else:
        up_a, up_b = tl.load(upstream + at, inside, 0.0), tl.load(upstream + at + HALF, inside, 0.0)
        slope_a, slope_b = up_a * cos + up_b * sin, up_b * cos - up_a * sin
        sums = gain_sums + tl.program_id(0) * 2 * HALF + channels
        tl.store(sums, tl.sum(slope_a * a, 0, keep_dims=True), used)
        tl.store(sums + HALF, tl.sum(slope_b * b, 0, keep_dims=True), used)
        slope_a, slope_b = slope_a * gain_a, slope_b * gain_b
        along = tl.sum(slope_a * a + slope_b * b, 1, keep_dims=True) / (2 * HALF)
        tl.store(result + at, (slope_a - a * along) * scale, inside)
        tl.store(result + at + HALF, (slope_b - b * along) * scale, inside)


def _launch_norm_rotate(inputs: list[Tensor], eps: float, upstream: Tensor | None) -> tuple[Tensor, Tensor]:
    rows, heads, width = inputs[0].shape
    programs = triton.cdiv(rows * heads, _HEADS_AT_ONCE)
    result, gain_sums = torch.empty_like(inputs[0]), inputs[1].new_empty(programs, width)
    sizes = (heads, width // 2, triton.next_power_of_2(width // 2), _HEADS_AT_ONCE)
    _norm_rotate[(programs,)](*inputs, upstream, result, gain_sums, rows * heads, eps, *sizes)
    return result, gain_sums


class NormRotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, heads: Tensor, gain: Tensor, cos: Tensor, sin: Tensor, eps: float) -> Tensor:
        inputs = [tensor.contiguous() for tensor in (heads, gain, cos, sin)]
        ctx.save_for_backward(*inputs)
        ctx.eps = eps
        return _launch_norm_rotate(inputs, eps, None)[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        result, gain_sums = _launch_norm_rotate(ctx.saved_tensors, ctx.eps, upstream.contiguous())
        return result, gain_sums.sum(0), None, None, None
