"""Compiled flex attention forward, with the Triton backward."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

from trainer.model.attention import Attend, Mask, fit_to, run_flex
from trainer.model.gpu.attention_backward import Plan, attention_backward


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, keys: Tensor, values: Tensor, tiles: BlockMask, plan: Plan
    ) -> Tensor:
        inputs = fit_to(tiles, queries.detach(), keys.detach(), values.detach())
        outputs, log_sums = run_flex(*inputs, tiles)
        ctx.save_for_backward(*inputs, outputs, log_sums)
        ctx.plan = plan
        return outputs[: len(queries)]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        return *attention_backward(ctx.plan, upstream.contiguous(), *ctx.saved_tensors), None, None


def trainable_flex(mask: Mask, capacity: int) -> Attend:
    queries = torch.arange(len(mask.first), dtype=torch.int32, device=mask.first.device)
    plan = Plan.of((mask.first, mask.end), mask.own_block(queries), mask.context)
    tiles = mask.tiles(capacity)

    def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        result: Tensor = _Attention.apply(queries, keys, values, tiles, plan)
        return result

    return attend
