"""Packs the blocks of several documents into micro-batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trainer.data.sampling import Sample
from trainer.model.drafter import Blocks

IGNORED = -1


@dataclass(frozen=True)
class Pack:
    """`table` has a row for each block: its document's first context row, its anchor, then its tokens.

    Tokens that are not to be learnt are IGNORED, but the anchor's own is always there.
    """

    features: list[Tensor]
    positions: Tensor
    table: Tensor

    def blocks(self) -> Blocks:
        return Blocks(starts=self.table[:, 0], anchors=self.table[:, 1], tokens=self.table[:, 2])

    @property
    def labels(self) -> Tensor:
        return self.table[:, 3:]

    def joined_features(self) -> Tensor:
        return self.features[0] if len(self.features) == 1 else torch.cat(self.features)

    def to(self, device: torch.device) -> "Pack":
        return Pack(
            [part.to(device) for part in self.features], self.positions.to(device), self.table.to(device)
        )

    def overwrite(self, source: "Pack") -> None:
        """Load `source` into these fixed buffers. Spare blocks see only themselves and weigh nothing."""
        row = 0
        for part in source.features:
            self.features[0][row : row + len(part)].copy_(part, non_blocking=True)
            row += len(part)
        table = torch.zeros(self.table.shape, dtype=torch.int64, pin_memory=self.table.is_cuda)
        table[:, 3:] = IGNORED
        table[: len(source.table)] = source.table
        self.table.copy_(table, non_blocking=True)
        positions = source.positions.pin_memory() if self.table.is_cuda else source.positions
        self.positions[:row].copy_(positions, non_blocking=True)


def pack(
    samples: Sequence[Sample], features: Sequence[Tensor], block_size: int, max_anchors: int, max_context: int
) -> Iterator[Pack]:
    """Fill each pack to the brim. A document may span packs; each takes the context its blocks can see."""
    parts: list[Tensor] = []
    tables: list[Tensor] = []
    for sample, states in zip(samples, features, strict=True):
        table = _table(sample, block_size)
        while len(table):
            used = sum(map(len, parts))
            reachable = int((table[:, 1] <= max_context - used).sum())
            count = min(reachable, max_anchors - sum(map(len, tables)))
            if count:
                table[:count, 0] = used
                parts.append(states[: int(table[count - 1, 1])])
                tables.append(table[:count])
                table = table[count:]
            elif not parts:
                raise ValueError(
                    f"an anchor at {int(table[0, 1])} needs more than {max_context} context rows"
                )
            if len(table):
                yield _joined(parts, tables)
                parts, tables = [], []
    if parts:
        yield _joined(parts, tables)


def _joined(parts: list[Tensor], tables: list[Tensor]) -> Pack:
    return Pack(parts, torch.cat([torch.arange(len(part)) for part in parts]), torch.cat(tables))


def _table(sample: Sample, block_size: int) -> Tensor:
    document, anchors = sample.document, sample.anchors
    labels = np.pad(
        np.where(document.supervised, document.tokens, IGNORED), (0, block_size), constant_values=IGNORED
    )
    following = labels[anchors[:, None] + np.arange(1, block_size)]
    return torch.from_numpy(
        np.column_stack([np.zeros_like(anchors), anchors, document.tokens[anchors], following])
    )
