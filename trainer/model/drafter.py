"""The DFlash drafter: one forward pass, for training and for decoding."""

from dataclasses import dataclass

import torch
from torch import Tensor

from trainer.model.attention import Attend, Mask
from trainer.model.kernels import PLAIN, Kernels
from trainer.model.operations import rope_angles
from trainer.model.shape import Shape
from trainer.model.weights import Weights


@dataclass(frozen=True)
class Vocabulary:
    """The target's frozen tables."""

    embedding: Tensor
    head: Tensor

    def to(self, device: torch.device) -> "Vocabulary":
        embedding = self.embedding.to(device)
        tied = self.head.data_ptr() == self.embedding.data_ptr()
        return Vocabulary(embedding, embedding if tied else self.head.to(device))


@dataclass(frozen=True)
class Blocks:
    tokens: Tensor  # the token at each anchor
    anchors: Tensor  # its position in its document
    starts: Tensor  # the context row at which that document starts


class Drafter:
    def __init__(
        self,
        shape: Shape,
        values: Tensor,
        vocabulary: Vocabulary,
        gradients: Tensor | None = None,
        kernels: Kernels = PLAIN,
    ) -> None:
        self.shape, self.vocabulary, self.kernels = shape, vocabulary, kernels
        self._weight = Weights(shape, values, gradients)

    def context(self, features: Tensor) -> Tensor:
        """Every layer's keys and values for the target's hidden states, before norm and RoPE."""
        weight, shape = self._weight, self.shape
        fused = self.kernels.norm(weight("fc").project(features), weight("hidden_norm").gain(), shape.eps)
        every_layer = weight("layers.0.self_attn.k_proj", f"layers.{shape.layers - 1}.self_attn.v_proj")
        return every_layer.project(fused)

    def draft(self, context: Tensor, positions: Tensor, blocks: Blocks) -> Tensor:
        """The input of the head for slots 1 and up, block after block."""
        shape, kernels, weight = self.shape, self.kernels, self._weight
        slots = torch.arange(shape.block_size, device=context.device)
        slot_positions = (blocks.anchors[:, None] + slots).flatten()
        angles = rope_angles(torch.cat([positions, slot_positions]), shape.head_dim, shape.rope_theta)
        windows = dict.fromkeys(map(shape.window, range(shape.layers)))
        attend = {
            size: kernels.attention(self._mask(blocks, slot_positions, len(context), size))
            for size in windows
        }

        # Until RoPE, all masked slots are alike: the first layer projects one of them.
        distinct = self.vocabulary.embedding[
            torch.nn.functional.pad(blocks.tokens, (0, 1), value=shape.mask_token)
        ]
        stream = self._spread(distinct)
        normed = kernels.norm(distinct, weight("layers.0.input_layernorm").gain(), shape.eps)
        for n, layer_context in enumerate(context.chunk(shape.layers, dim=1)):
            layer, last = f"layers.{n}.", n == shape.layers - 1
            attended = self._attend(n, normed, layer_context, angles, attend[shape.window(n)])
            if last:  # slot 0 has served as a key and predicts nothing
                stream, attended = self._without_anchors(stream), self._without_anchors(attended)
            update = kernels.project(weight(layer + "self_attn.o_proj"), attended)
            gain = weight(layer + "post_attention_layernorm").gain()
            stream, normed = kernels.add_norm(stream, update, gain, shape.eps)
            gated = kernels.swiglu(
                kernels.project(weight(layer + "mlp.gate_proj", layer + "mlp.up_proj"), normed)
            )
            update = kernels.project(weight(layer + "mlp.down_proj"), gated)
            gain = weight("norm" if last else f"layers.{n + 1}.input_layernorm").gain()
            stream, normed = kernels.add_norm(stream, update, gain, shape.eps)
        return normed

    def propose(self, context: Tensor, positions: Tensor, blocks: Blocks) -> Tensor:
        """The most likely token for each of slots 1 and up: [blocks, block_size - 1]."""
        logits = self.draft(context, positions, blocks) @ self.vocabulary.head.T
        return logits.argmax(-1).view(len(blocks.tokens), -1)

    def _attend(
        self, n: int, normed: Tensor, context: Tensor, angles: tuple[Tensor, Tensor], attend: Attend
    ) -> Tensor:
        shape, kernels, weight, name = self.shape, self.kernels, self._weight, f"layers.{n}.self_attn."
        queries = kernels.project(weight(name + "q_proj"), normed)
        own = kernels.project(weight(name + "k_proj", name + "v_proj"), normed)
        if n == 0:
            queries, own = self._spread(queries), self._spread(own)
        queries, keys, values = (
            rows.unflatten(1, (-1, shape.head_dim))
            for rows in (queries, *kernels.keys_and_values(context, own))
        )
        cos, sin = angles
        keys = kernels.norm_rotate(keys, weight(name + "k_norm").gain(), cos, sin, shape.eps)
        cos, sin = cos[len(context) :], sin[len(context) :]
        queries = kernels.norm_rotate(queries, weight(name + "q_norm").gain(), cos, sin, shape.eps)
        return attend(queries, keys, values)

    def _mask(self, blocks: Blocks, slot_positions: Tensor, context: int, window: int) -> Mask:
        size = self.shape.block_size
        first = blocks.starts[:, None].expand(-1, size).flatten()
        # The state at the anchor itself decides the next token, and does not exist yet when drafting.
        end = (blocks.starts + blocks.anchors)[:, None].expand(-1, size).flatten()
        if window:
            first = first + (slot_positions - window + 1).clamp(min=0)
        return Mask(first.int(), end.int(), context, size, causal=bool(window))

    def _spread(self, distinct: Tensor) -> Tensor:
        """From a row for each anchor and one for the mask token, to a row for each slot."""
        anchors, masked = distinct[:-1, None], distinct[-1]
        rest = masked.expand(len(anchors), self.shape.block_size - 1, -1)
        return torch.cat([anchors, rest], 1).flatten(0, 1)

    def _without_anchors(self, rows: Tensor) -> Tensor:
        return torch.unflatten(rows, 0, (-1, self.shape.block_size))[:, 1:].flatten(0, 1).contiguous()
