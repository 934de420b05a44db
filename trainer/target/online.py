"""Computes the target's hidden states for packed documents, stopping at the last tapped layer."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainer.data.corpus import Document
from trainer.graphs import Graphs, Size, Step, fractions, round_up
from trainer.lanes import Lane
from trainer.model.attention import TILE, Mask, flex, sdpa
from trainer.model.kernels import compiled
from trainer.model.operations import rotate

# SDPA computes every score of a pack, also between documents, so its packs stay small.
_PLAIN_TOKENS = 512
_FAST_TOKENS = 4096


class OnlineTarget:
    def __init__(self, model: Any, taps: Sequence[int], lane: Lane, longest: int, fast: bool) -> None:
        self._taps, self._device, body = taps, lane.device, model.model
        parts = torch.nn.ModuleList([body.embed_tokens, body.rotary_emb, *body.layers[: max(taps) + 1]])
        if lane.device.type != "cpu":
            parts = copy.deepcopy(parts).to(lane.device)
        self._embed, self._angles, *self._layers = parts
        self._capacity = round_up(max(longest, _FAST_TOKENS), TILE) if fast else _PLAIN_TOKENS
        self._attention = partial(flex, capacity=self._capacity) if fast else sdpa
        self._before, self._after = (compiled(_before), compiled(_after)) if fast else (_before, _after)
        self._fast, self._graphs = fast, None
        if fast:
            self._vocabulary, width = model.config.vocab_size, len(taps) * model.config.hidden_size
            self._inputs = torch.zeros(2, self._capacity, dtype=torch.int64, device=lane.device)
            self._states = torch.empty(self._capacity, width, dtype=model.dtype, device=lane.device)
            self._graphs = Graphs(lane, [fractions(self._capacity, 16)], self._fixed_step, self._trial)

    def __call__(self, documents: Sequence[Document]) -> list[Tensor]:
        """For each document, its tapped states side by side: [tokens, taps * hidden]."""
        found: dict[int, Tensor] = {}
        for group in _groups(list(map(len, documents)), self._capacity):
            lengths = [len(documents[index]) for index in group]
            tokens = np.concatenate([documents[index].tokens for index in group])
            inputs = torch.from_numpy(np.stack([tokens, np.concatenate([np.arange(n) for n in lengths])]))
            if self._graphs:
                states = self._run_fixed(inputs, self._graphs.replay)
            else:
                states = torch.cat(list(self._tapped(inputs.to(self._device))), dim=1)
            found.update(zip(group, torch.split(states, lengths), strict=True))
        return [found[index] for index in range(len(documents))]

    def _tapped(self, inputs: Tensor) -> Iterator[Tensor]:
        tokens, positions = inputs
        hidden = self._embed(tokens)
        cos, sin = (
            both[0].chunk(2, dim=-1)[0].contiguous() for both in self._angles(hidden, positions[None])
        )
        row = torch.arange(len(tokens), device=self._device)
        context = self._capacity if self._fast else len(tokens)
        attend = self._attention(Mask((row - positions).int(), (row + 1).int(), context))
        for number, layer in enumerate(self._layers):
            hidden = self._after(layer, hidden, attend(*self._before(layer, hidden, cos, sin)))
            if number in self._taps:
                yield hidden

    def _fixed_step(self, size: Size) -> None:
        columns = self._states[: size[0]].chunk(len(self._taps), dim=1)
        for column, states in zip(columns, self._tapped(self._inputs[:, : size[0]]), strict=True):
            column.copy_(states)

    def _run_fixed(self, inputs: Tensor, step: Step) -> Tensor:
        rows = inputs.shape[1]
        padded = torch.nn.functional.pad(inputs, (0, self._capacity - rows))
        self._inputs.copy_(padded.pin_memory(), non_blocking=True)
        step((rows,))
        return self._states[:rows].clone()

    def _trial(self, size: Size, step: Step) -> Tensor:
        tokens = torch.randint(self._vocabulary, size, generator=torch.Generator().manual_seed(size[0]))
        return self._run_fixed(torch.stack([tokens, torch.arange(len(tokens)) % 300]), step)[::37].float()


def _groups(lengths: list[int], capacity: int) -> list[list[int]]:
    """First fit, longest first. A document over the capacity is a group by itself."""
    groups: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        for group in groups:
            if sum(lengths[member] for member in group) + lengths[index] <= capacity:
                group.append(index)
                break
        else:
            groups.append([index])
    return groups


def _before(layer: Any, hidden: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    attention, normed = layer.self_attn, layer.input_layernorm(hidden)
    queries = attention.q_proj(normed).unflatten(1, (-1, attention.head_dim))
    keys = attention.k_proj(normed).unflatten(1, (-1, attention.head_dim))
    values = attention.v_proj(normed).unflatten(1, (-1, attention.head_dim))
    if hasattr(attention, "q_norm"):
        queries, keys = attention.q_norm(queries), attention.k_norm(keys)
    return rotate(queries, cos, sin), rotate(keys, cos, sin), values


def _after(layer: Any, hidden: Tensor, attended: Tensor) -> Tensor:
    hidden = hidden + layer.self_attn.o_proj(attended)
    result: Tensor = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
    return result
