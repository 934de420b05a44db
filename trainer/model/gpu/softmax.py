"""Cross-entropy and its gradient in one kernel, which overwrites the logits."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _softmax_gradient(
    logits: tl.tensor,
    labels: tl.tensor,
    losses: tl.tensor,
    firsts: tl.tensor,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    logits += row * WIDTH
    label = tl.load(labels + row).to(tl.int32)
    picked = tl.load(logits + label).to(tl.float32)
    top = -float("inf")
    total = 0.0
    for start in range(0, WIDTH, SPAN):
        columns = start + tl.arange(0, SPAN)
        part = tl.load(logits + columns, columns < WIDTH, -float("inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(part))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(part - higher))
        top = higher
    log_total = top + tl.log(total)
    tl.store(losses + row, log_total - picked)
    tl.store(firsts + row, picked >= top)
    tl.debug_barrier()
    # Backwards, because the end of the row is the part most likely to be still in the cache.
    for back in range(0, WIDTH, SPAN):
        columns = (WIDTH - 1) // SPAN * SPAN - back + tl.arange(0, SPAN)
        part = tl.load(logits + columns, columns < WIDTH, eviction_policy="evict_first").to(tl.float32)
        slope = tl.exp(part - log_total) - tl.where(columns == label, 1.0, 0.0)
        tl.store(logits + columns, slope, columns < WIDTH, eviction_policy="evict_first")


def softmax_gradient(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    rows, width = logits.shape
    losses, firsts = logits.new_empty(rows, dtype=torch.float32), logits.new_empty(rows, dtype=torch.bool)
    _softmax_gradient[(rows,)](logits, labels, losses, firsts, width, 16384, num_warps=16)
    return losses, firsts, logits
