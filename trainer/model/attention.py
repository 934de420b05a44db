"""One mask, applied by SDPA or by flex attention. Tensors are [rows, heads, channels]."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

from trainer.model.operations import pad_rows

TILE = 64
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

    def own_block(self, query: Tensor) -> tuple[Tensor, Tensor]:
        """The first key of a query's block, and the one after the last that it sees."""
        first = self.context + query - query % self.block_size
        return first, self.context + query + 1 if self.causal else first + self.block_size

    def rule(self) -> Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]:
        def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            in_context = (key >= self.first[query]) & (key < self.end[query])
            if not self.block_size:
                return in_context
            first, end = self.own_block(query)
            return in_context | ((key >= first) & (key < end))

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
        if self.block_size:
            row = torch.arange(0, queries, TILE, device=first.device)[:, None]
            own_first, own_end = self.own_block(row)[0], self.own_block(row + TILE - 1)[1]
            touched |= (key_start + TILE > own_first) & (key_start < own_end) & (row < len(self.first))
        partial = touched & ~full
        return BlockMask(
            (queries, self.keys(queries)),
            *_listed(partial),
            *_listed(full),
            *(None,) * 4,  # the transposed lists serve only flex attention's own backward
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


def _flex(queries: Tensor, keys: Tensor, values: Tensor, tiles: BlockMask) -> tuple[Tensor, Tensor]:
    result, extra = flex_attention(
        _by_head(queries),
        _by_head(keys),
        _by_head(values),
        block_mask=tiles,
        enable_gqa=True,
        kernel_options={"BLOCK_M": TILE, "BLOCK_N": TILE, "num_warps": 4},
        return_aux=AuxRequest(lse=True),
    )
    assert extra.lse is not None
    return result[0].transpose(0, 1).flatten(1), extra.lse[0].contiguous()


# The attended values, and the logarithm of each softmax's sum: [heads, queries].
run_flex = torch.compile(_flex, fullgraph=True, dynamic=False)


def fit_to(tiles: BlockMask, queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Pad to the mask's fixed size, so that one compilation serves batches of every size."""
    rows, columns = tiles.seq_lengths
    return pad_rows(queries, rows), pad_rows(keys, columns), pad_rows(values, columns)


def flex(mask: Mask, capacity: int) -> Attend:
    """Forward only."""
    tiles = mask.tiles(capacity)
    return lambda queries, keys, values: run_flex(*fit_to(tiles, queries, keys, values), tiles)[0][
        : len(queries)
    ]
