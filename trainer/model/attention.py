"""One mask, applied by SDPA or by flex attention. Tensors are [rows, heads, channels]."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

from trainer.model.operations import pad_rows

TILE = 128
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Mask:
    """Keys are `context` positions, then one for each query if queries come in blocks.

    Query i sees the context from first[i] up to but not including end[i], and its own block.
    """

    first: Tensor
    end: Tensor
    context: int
    block_size: int = 0
    causal: bool = False  # inside a block

    def rule(self) -> Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]:
        first, end, context, size, causal = self.first, self.end, self.context, self.block_size, self.causal

        def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            in_context = (key >= first[query]) & (key < end[query])
            if not size:
                return in_context
            own = context + query - query % size
            return in_context | ((key >= own) & (key <= (context + query if causal else own + size - 1)))

        return sees

    def keys(self, queries: int) -> int:
        return self.context + (queries if self.block_size else 0)

    def dense(self) -> Tensor:
        queries = torch.arange(len(self.first), device=self.first.device)
        keys = torch.arange(self.keys(len(queries)), device=queries.device)
        return self.rule()(queries, queries, queries[:, None], keys)

    def tiles(self, queries: int) -> BlockMask:
        """The same mask for `queries` rows, from each tile's extremes. Tiles of padding visit nothing."""
        padded = replace(self, first=pad_rows(self.first, queries), end=pad_rows(self.end, queries))
        first, end = padded.first.view(-1, TILE), padded.end.view(-1, TILE)
        key_start = torch.arange(0, self.keys(queries), TILE, device=first.device)
        lowest = first.masked_fill(end <= first, self.context).amin(1, keepdim=True)
        touched = (key_start + TILE > lowest) & (key_start < end.amax(1, keepdim=True))
        full = (key_start >= first.amax(1, keepdim=True)) & (key_start + TILE <= end.amin(1, keepdim=True))
        if size := self.block_size:
            row = torch.arange(0, queries, TILE, device=first.device)[:, None]
            own_first = self.context + row // size * size
            own_end = self.context + ((row + TILE - 1) // size + 1) * size
            touched |= (key_start + TILE > own_first) & (key_start < own_end) & (row < len(self.first))
        partial = touched & ~full
        return BlockMask(
            (queries, self.keys(queries)),
            *_listed(partial),
            *_listed(full),
            *_listed(partial.T),
            *_listed(full.T),
            (TILE, TILE),
            padded.rule(),
        )


def _listed(grid: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of tiles, how many are set and their columns."""
    flags = grid.to(torch.int32).contiguous()[None, None]
    return flags.sum(-1, dtype=torch.int32), flags.argsort(dim=-1, descending=True, stable=True).int()


def _by_head(rows: Tensor) -> Tensor:
    return rows.transpose(0, 1)[None]


def sdpa(mask: Mask) -> Attend:
    allowed = mask.dense()

    def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        # With a mask, enable_gqa would choose a kernel that stores every score.
        group = queries.shape[1] // keys.shape[1]
        keys, values = keys.repeat_interleave(group, 1), values.repeat_interleave(group, 1)
        result = scaled_dot_product_attention(_by_head(queries), _by_head(keys), _by_head(values), allowed)
        return result[0].transpose(0, 1).flatten(1)

    return attend


def _flex(queries: Tensor, keys: Tensor, values: Tensor, tiles: BlockMask) -> Tensor:
    result = flex_attention(
        _by_head(queries), _by_head(keys), _by_head(values), block_mask=tiles, enable_gqa=True
    )
    return result[0].transpose(0, 1).flatten(1)


@cache
def _compiled_flex() -> Callable[[Tensor, Tensor, Tensor, BlockMask], Tensor]:
    return torch.compile(_flex, fullgraph=True, dynamic=False)


def flex(mask: Mask, capacity: int) -> Attend:
    """Always runs on `capacity` queries, so that one compilation serves batches of every size."""
    tiles = mask.tiles(capacity)

    def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        keys, values = (pad_rows(rows, mask.keys(capacity)).contiguous() for rows in (keys, values))
        result = _compiled_flex()(pad_rows(queries, capacity).contiguous(), keys, values, tiles)
        return result if len(queries) == capacity else result[: len(queries)]

    return attend
