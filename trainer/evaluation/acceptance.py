"""Tau from teacher-forced blocks. On the target's own greedy text it equals that of real decoding."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from trainer.data.corpus import Document, batched
from trainer.data.sampling import Sample
from trainer.model.drafter import Drafter
from trainer.model.packing import pack
from trainer.ranks import Ranks
from trainer.target.supply import Supply

_PACK_ANCHORS = {"cuda": 256, "cpu": 64}


def held_out_tau(drafter: Drafter, supply: Supply, documents: Sequence[Document], ranks: Ranks) -> float:
    """The mean, over all ranks' answers, of each answer's mean acceptance length."""
    means = [
        mean
        for batch, features in supply.stream(batched(documents, 4), list)
        for document, states in zip(batch, features, strict=True)
        for mean in answer_taus(drafter, document, states)
    ]
    sums = torch.tensor([sum(means), len(means)], dtype=torch.float64)
    ranks.add_up(sums)
    return float(sums[0] / sums[1])


def answer_taus(drafter: Drafter, document: Document, states: Tensor) -> Iterator[float]:
    """Walk each answer as decoding would: the next anchor follows the last accepted proposal."""
    accepted = dict(zip(document.eligible.tolist(), _accepted(drafter, document, states), strict=True))
    for start, end in document.answers:
        anchor, cycles = start, 0
        while anchor < end - 1:
            anchor, cycles = anchor + accepted[anchor] + 1, cycles + 1
        if cycles:
            yield (end - 1 - start) / cycles


def _accepted(drafter: Drafter, document: Document, states: Tensor) -> Iterator[int]:
    """For every eligible anchor, how many proposals in a row are right."""
    device, sample = drafter.vocabulary.head.device, Sample(document, document.eligible)
    for item in pack([sample], [states], drafter.shape.block_size, _PACK_ANCHORS[device.type], len(document)):
        item = item.to(device)
        proposals = drafter.propose(drafter.context(item.joined_features()), item.positions, item.blocks())
        yield from (proposals == item.labels).cumprod(1).sum(1).tolist()
