"""The shapes, lengths and operation counts that every contender is measured on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import Qwen3Config

from trainer.config import Config
from trainer.data.corpus import Document
from trainer.data.sampling import Sample
from trainer.model.drafter import Vocabulary
from trainer.model.shape import Shape, drafter_shape

MAX_LENGTH, ANCHORS, BATCH = 3072, 512, 4
PEAK_TFLOPS = 989  # dense bf16 on an H100 or H200 SXM, by the data sheet
# Hidden size, MLP width, query heads, key-value heads, head size, layers, vocabulary, pack_anchors.
SIZES = {
    "tiny": (64, 128, 8, 2, 16, 8, 512, 128),
    "awkward": (576, 1520, 9, 3, 80, 30, 49155, 128),
    "qwen3-0.6b": (1024, 3072, 16, 8, 128, 28, 151936, 1024),
    "qwen3-8b": (4096, 12288, 32, 8, 128, 36, 151936, 512),
}


def target_config(name: str) -> Any:
    hidden, intermediate, heads, kv_heads, head_dim, layers, vocabulary, _ = SIZES[name]
    return Qwen3Config(
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        head_dim=head_dim,
        num_hidden_layers=layers,
        vocab_size=vocabulary,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        tie_word_embeddings=name == "qwen3-0.6b",
    )


def lengths(ragged: bool, limit: int = MAX_LENGTH) -> Iterator[tuple[int, int]]:
    """Endless prompt and response lengths: log-normal, or a short prompt and a response up to the limit."""
    chance = np.random.default_rng(0)
    while True:
        prompt = min(int(chance.lognormal(np.log(120), 0.8)) + 1, limit // 2) if ragged else limit // 24
        response = int(chance.lognormal(np.log(400), 0.9)) + 2 if ragged else limit
        yield prompt, min(response, limit - prompt)


@dataclass
class Workload:
    """Random weights and hidden states for a target's shapes."""

    name: str
    device: torch.device
    settings: dict[str, Any]

    def __post_init__(self) -> None:
        settings = {"pack_anchors": SIZES[self.name][-1], **self.settings}
        self.config = Config(model=self.name, data="random", **settings)
        self.target = target_config(self.name)
        self.shape = drafter_shape(self.config, self.target, self.target.vocab_size - 1)
        torch.manual_seed(0)
        embedding, head = (
            self._random(self.shape.vocabulary, self.shape.hidden).mul_(0.02) for _ in range(2)
        )
        self.vocabulary = Vocabulary(embedding, head)
        self._states = self._random(self.config.max_length + BATCH, len(self.shape.taps) * self.shape.hidden)

    def batches(self, ragged: bool, count: int) -> list[list[Sample]]:
        chance, sizes = np.random.default_rng(1), lengths(ragged, self.config.max_length)

        def sample() -> Sample:
            prompt, response = next(sizes)
            tokens = chance.integers(self.shape.vocabulary - 1, size=prompt + response)
            document = Document(tokens, np.arange(len(tokens)) >= prompt)
            return Sample(document, np.sort(chance.permutation(document.eligible)[: self.config.anchors]))

        return [[sample() for _ in range(BATCH)] for _ in range(count)]

    def features(self, batch: list[Sample]) -> list[torch.Tensor]:
        return [self._states[n % BATCH :][: len(sample.document)] for n, sample in enumerate(batch)]

    def _random(self, rows: int, columns: int) -> torch.Tensor:
        return torch.randn(rows, columns, dtype=torch.bfloat16, device=self.device)


def _layer_weights(shape: Shape) -> int:
    return shape.hidden * (2 * shape.head_dim * (shape.heads + shape.kv_heads) + 3 * shape.intermediate)


def drafter_flop(shape: Shape, tokens: int, anchors: int, mean_context: float) -> float:
    """Forward and backward for one sequence, before any saving and without padding."""
    slots = anchors * shape.block_size
    blocks = 6 * slots * shape.layers * _layer_weights(shape)
    context = 4 * len(shape.taps) * shape.hidden + 12 * shape.layers * shape.kv_heads * shape.head_dim
    attention = 14 * slots * (mean_context + shape.block_size) * shape.heads * shape.head_dim * shape.layers
    head = 4 * (slots - anchors) * shape.hidden * shape.vocabulary
    return blocks + tokens * shape.hidden * context + attention + head


def target_flop(shape: Shape, tokens: int) -> float:
    """Forward to the last tap."""
    return (
        (max(shape.taps) + 1) * 2 * tokens * (_layer_weights(shape) + tokens * shape.heads * shape.head_dim)
    )
