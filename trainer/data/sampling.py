"""Which documents and anchors make up each step.

All of it follows from the seed and the step, so a checkpoint needs no other random state or position,
and no rank or worker count can change it.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainer.config import Config
from trainer.data.corpus import Corpus, Document


@dataclass(frozen=True)
class Sample:
    document: Document
    anchors: NDArray[np.int64]  # sorted


def shuffled(index: int, count: int, key: str) -> int:
    """Where a random permutation of range(count) sends `index`, without storing the permutation.

    A Feistel network permutes the next power of four; results past `count` go through it again.
    """
    half = max(1, ((count - 1).bit_length() + 1) // 2)
    low_bits = (1 << half) - 1
    while True:
        left, right = index >> half, index & low_bits
        for turn in range(6):
            noise = hashlib.blake2b(f"{key}/{turn}/{right}".encode(), digest_size=8).digest()
            left, right = right, left ^ (int.from_bytes(noise, "little") & low_bits)
        index = left << half | right
        if index < count:
            return index


class Sampler:
    def __init__(self, corpus: Corpus, config: Config) -> None:
        self._corpus, self._config = corpus, config
        self.held_out = min(config.eval_samples, max(1, corpus.documents // 10), corpus.documents - 1)
        self.training = corpus.documents - self.held_out

    @property
    def steps(self) -> int:
        config = self._config
        return config.steps or max(1, round(config.epochs * self.training / config.batch_size))

    def held_out_documents(self) -> list[Document]:
        return [self._document(index) for index in range(self.held_out)]

    def samples(self, step: int, rank: int = 0, ranks: int = 1) -> list[Sample]:
        """One rank's share of the step that follows `step` finished ones."""
        first = step * self._config.batch_size
        return [self._sample(n) for n in range(first + rank, first + self._config.batch_size, ranks)]

    def _sample(self, position: int) -> Sample:
        epoch, index = divmod(position, self.training)
        seed = self._config.seed
        document = self._document(self.held_out + shuffled(index, self.training, f"{seed}/{epoch}"))
        drawn = np.random.default_rng([seed, position]).permutation(document.eligible)
        return Sample(document, np.sort(drawn[: self._config.anchors]))

    def _document(self, index: int) -> Document:
        return self._corpus[shuffled(index, self._corpus.documents, f"{self._config.seed}/split")]
