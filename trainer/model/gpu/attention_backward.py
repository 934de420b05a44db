"""Attention's backward pass where each query sees two ranges of keys: one of context, and its own block.

Flex attention's own backward takes a quarter of a small drafter's step. Plain ranges need no lists of
tiles, and let the context and the blocks each be divided among programs as suits them.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

_LOG2_E = tl.constexpr(1.4426950408889634)
# Query rows, key rows, warps and stages of each kernel: the fastest of seven tried on an H200.
QUERY_TILING = (64, 64, 4, 2)
KEY_TILING = (32, 64, 4, 4)


@triton.jit
def _places(
    rows: tl.tensor, count: int, head: int, HEADS: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Offsets of one head's rows in a [rows, HEADS, WIDTH] tensor, and which of them exist."""
    channels = tl.arange(0, PADDED)[None, :]
    inside = rows[:, None] < count
    if WIDTH != PADDED:
        inside &= channels < WIDTH
    return (rows[:, None] * HEADS + head) * WIDTH + channels, inside


@triton.jit
def _query_gradient(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    upstream: tl.tensor,
    log_sums: tl.tensor,
    deltas: tl.tensor,
    outputs: tl.tensor,
    ranges: tl.tensor,
    result: tl.tensor,
    count: int,
    key_count: int,
    capacity: int,
    SCALE: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    head = tl.program_id(0)
    rows = (tl.num_programs(1) - 1 - tl.program_id(1)) * ROWS + tl.arange(0, ROWS)  # longest first
    real = rows < count
    at, inside = _places(rows, count, head, HEADS, WIDTH, PADDED)
    query, slope = tl.load(queries + at, inside, 0.0), tl.load(upstream + at, inside, 0.0)
    delta = tl.sum(slope.to(tl.float32) * tl.load(outputs + at, inside, 0.0).to(tl.float32), 1)
    tl.store(deltas + head * capacity + rows, delta, real)
    log_sum = tl.load(log_sums + head * capacity + rows, real, 0.0) * _LOG2_E
    first, width = tl.load(ranges + rows, real, 0), tl.load(ranges + count + rows, real, 0)
    own_first, own_width = (
        tl.load(ranges + 2 * count + rows, real, 0),
        tl.load(ranges + 3 * count + rows, real, 0),
    )
    start, own_start = (
        tl.min(tl.where(width > 0, first, key_count)),
        tl.min(tl.where(real, own_first, key_count)),
    )
    tiles = tl.cdiv(tl.maximum(tl.max(first + width) - start, 0), KEYS)
    total = tl.zeros((ROWS, PADDED), tl.float32)
    # One loop over both ranges, so that the pipeline of loads fills only once.
    for tile in range(tiles + tl.cdiv(tl.max(own_first + own_width) - own_start, KEYS)):
        own = tile >= tiles
        columns = tl.where(own, own_start - tiles * KEYS, start) + tile * KEYS + tl.arange(0, KEYS)
        key_at, key_inside = _places(columns, key_count, head // (HEADS // KV_HEADS), KV_HEADS, WIDTH, PADDED)
        key, value = tl.load(keys + key_at, key_inside, 0.0), tl.load(values + key_at, key_inside, 0.0)
        into = columns[None, :] - tl.where(own, own_first, first)[:, None]
        seen = into.to(tl.uint32) < tl.where(own, own_width, width).to(tl.uint32)[:, None]
        chance = tl.where(seen, tl.exp2(tl.dot(query, key.T) * (SCALE * _LOG2_E) - log_sum[:, None]), 0.0)
        total = tl.dot((chance * (tl.dot(slope, value.T) - delta[:, None])).to(key.dtype), key, total)
    tl.store(result + at, total * SCALE, inside)


@triton.jit
def _key_gradients(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    upstream: tl.tensor,
    log_sums: tl.tensor,
    deltas: tl.tensor,
    ranges: tl.tensor,
    readers: tl.tensor,
    key_result: tl.tensor,
    value_result: tl.tensor,
    first_key: int,
    count: int,
    key_count: int,
    capacity: int,
    SCALE: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """The query heads are divided into PARTS, and each part's sum is stored."""
    part, tile = tl.program_id(0), tl.program_id(1)
    columns = first_key + tile * KEYS + tl.arange(0, KEYS)
    key_at, key_inside = _places(columns, key_count, part // (PARTS // KV_HEADS), KV_HEADS, WIDTH, PADDED)
    key, value = tl.load(keys + key_at, key_inside, 0.0), tl.load(values + key_at, key_inside, 0.0)
    key_total, value_total = tl.zeros((KEYS, PADDED), tl.float32), tl.zeros((KEYS, PADDED), tl.float32)
    start = tl.load(readers + 2 * tile) // ROWS
    tiles = tl.maximum(tl.cdiv(tl.load(readers + 2 * tile + 1), ROWS) - start, 0)
    for turn in range(tiles * (HEADS // PARTS)):
        head = part * (HEADS // PARTS) + turn % (HEADS // PARTS)
        rows = (start + turn // (HEADS // PARTS)) * ROWS + tl.arange(0, ROWS)
        real = rows < count
        at, inside = _places(rows, count, head, HEADS, WIDTH, PADDED)
        query, slope = tl.load(queries + at, inside, 0.0), tl.load(upstream + at, inside, 0.0)
        log_sum = tl.load(log_sums + head * capacity + rows, real, 0.0) * _LOG2_E
        delta = tl.load(deltas + head * capacity + rows, real, 0.0)
        into = columns[:, None] - tl.load(ranges + rows, real, 0)[None, :]
        seen = into.to(tl.uint32) < tl.load(ranges + count + rows, real, 0).to(tl.uint32)[None, :]
        chance = tl.where(seen, tl.exp2(tl.dot(key, query.T) * (SCALE * _LOG2_E) - log_sum[None, :]), 0.0)
        value_total = tl.dot(chance.to(slope.dtype), slope, value_total)
        key_total = tl.dot(
            (chance * (tl.dot(value, slope.T) - delta[None, :])).to(query.dtype), query, key_total
        )
    out, kept = _places(columns - first_key, key_count - first_key, part, PARTS, WIDTH, PADDED)
    tl.store(key_result + out, key_total * SCALE, kept)
    tl.store(value_result + out, value_total, kept)


@dataclass(frozen=True)
class Plan:
    """What the kernels need of a mask. It serves every layer."""

    ranges: Tensor  # [context or own block, first key or width, query]
    context: int
    context_readers: Tensor
    own_readers: Tensor

    @classmethod
    def of(cls, in_context: tuple[Tensor, Tensor], in_block: tuple[Tensor, Tensor], context: int) -> "Plan":
        ranges = torch.stack(
            [torch.stack([first, (end - first).clamp(min=0)]) for first, end in (in_context, in_block)]
        )
        own_readers = _readers(*in_block, context, context + ranges.shape[-1])
        return cls(ranges.int(), context, _readers(*in_context, 0, context), own_readers)


def _readers(first: Tensor, end: Tensor, first_key: int, end_key: int) -> Tensor:
    """For each tile of keys, the first query that sees it and the one after the last."""
    starts = torch.arange(first_key, end_key, KEY_TILING[1], dtype=torch.int32, device=first.device)[:, None]
    queries = torch.arange(len(first), dtype=torch.int32, device=first.device)
    sees = (first < starts + KEY_TILING[1]) & (end > starts)
    return torch.stack(
        [torch.where(sees, queries, len(first)).amin(1), torch.where(sees, queries + 1, 0).amax(1)], 1
    )


def attention_backward(
    plan: Plan,
    upstream: Tensor,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    outputs: Tensor,
    log_sums: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Inputs are contiguous and may end in padding. `log_sums` is [heads, padded queries]."""
    (capacity, heads, width), kv_heads = queries.shape, keys.shape[1]
    count, context = len(upstream), plan.context
    deltas = torch.empty_like(log_sums)
    inputs = (queries, keys, values, upstream, log_sums, deltas)
    sizes = (width**-0.5, heads, kv_heads, width, triton.next_power_of_2(width))

    query_result = queries.new_empty(count, heads, width)
    rows, columns, warps, stages = QUERY_TILING
    _query_gradient[heads, triton.cdiv(count, rows)](
        *(
            *inputs,
            outputs,
            plan.ranges,
            query_result,
            count,
            context + count,
            capacity,
            *sizes,
            rows,
            columns,
        ),
        num_warps=warps,
        num_stages=stages,
    )

    def launch(ranges: Tensor, readers: Tensor, into: Tensor, first_key: int) -> None:
        rows, columns, warps, stages = KEY_TILING
        _, key_rows, parts, _ = into.shape
        _key_gradients[parts, len(readers)](
            *(*inputs, ranges, readers, *into, first_key, count, first_key + key_rows, capacity),
            *(*sizes, rows, columns, parts),
            num_warps=warps,
            num_stages=stages,
        )

    # A context tile has many readers, so each head gets a program; a block has few, so a group shares one.
    by_head = keys.new_empty(2, context, heads, width)
    result = keys.new_empty(2, context + count, kv_heads, width)
    launch(plan.ranges[0], plan.context_readers, by_head, 0)
    launch(plan.ranges[1], plan.own_readers, result[:, context:], context)
    torch.sum(by_head.unflatten(2, (kv_heads, -1)), 3, out=result[:, :context])
    return query_result, result[0], result[1]
