"""The drafter's architecture, and where each tensor lies in one flat buffer."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from trainer.config import Config
from trainer.errors import UsageError


@dataclass(frozen=True)
class Shape:
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    eps: float
    rope_theta: float
    target_layers: int
    taps: tuple[int, ...]
    layers: int
    block_size: int
    mask_token: int
    sliding_layers: int = 0
    sliding_window: int = 0

    def window(self, layer: int) -> int:
        """The layer's sliding window, or 0 for full attention."""
        return self.sliding_window if layer < self.sliding_layers else 0

    @cached_property
    def tensors(self) -> dict[str, tuple[int, ...]]:
        """Exported names and sizes. Neighbours here are neighbours in memory, so they multiply as one."""
        hidden, layers = self.hidden, [f"layers.{n}." for n in range(self.layers)]
        sizes: dict[str, tuple[int, ...]] = {"fc.weight": (hidden, len(self.taps) * hidden)}
        for layer in layers:
            sizes[layer + "self_attn.k_proj.weight"] = (self.kv_heads * self.head_dim, hidden)
            sizes[layer + "self_attn.v_proj.weight"] = (self.kv_heads * self.head_dim, hidden)
        for layer in layers:
            sizes[layer + "self_attn.q_proj.weight"] = (self.heads * self.head_dim, hidden)
            sizes[layer + "self_attn.o_proj.weight"] = (hidden, self.heads * self.head_dim)
            sizes[layer + "mlp.gate_proj.weight"] = (self.intermediate, hidden)
            sizes[layer + "mlp.up_proj.weight"] = (self.intermediate, hidden)
            sizes[layer + "mlp.down_proj.weight"] = (hidden, self.intermediate)
        for layer in layers:
            sizes[layer + "input_layernorm.weight"] = (hidden,)
            sizes[layer + "post_attention_layernorm.weight"] = (hidden,)
            sizes[layer + "self_attn.q_norm.weight"] = (self.head_dim,)
            sizes[layer + "self_attn.k_norm.weight"] = (self.head_dim,)
        return sizes | {"hidden_norm.weight": (hidden,), "norm.weight": (hidden,)}

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.tensors.values()))

    def named(self, flat: torch.Tensor) -> dict[str, torch.Tensor]:
        """Views of a flat buffer, by exported name."""
        parts = flat.split([math.prod(size) for size in self.tensors.values()])
        return {name: part.view(size) for (name, size), part in zip(self.tensors.items(), parts, strict=True)}

    def initial_weights(self, seed: int, device: torch.device) -> torch.Tensor:
        flat = torch.empty(self.parameters, device=device)
        flat.normal_(0, 0.02, generator=torch.Generator(device).manual_seed(seed))
        for tensor in self.named(flat).values():
            if tensor.ndim == 1:
                tensor.fill_(1)
        return flat


def default_taps(target_layers: int, count: int) -> tuple[int, ...]:
    """Evenly spaced from layer 1 to the third last. A shallow target has fewer distinct ones."""
    if count == 1 or target_layers < 4:
        return (min(target_layers // 2, target_layers - 2),)
    return tuple(dict.fromkeys(round(1 + n * (target_layers - 4) / (count - 1)) for n in range(count)))


def drafter_shape(config: Config, target: Any, mask_token: int) -> Shape:
    """The drafter that `config` asks for, as wide as the target whose Hugging Face config is given."""
    depth = target.num_hidden_layers
    taps = config.taps or default_taps(depth, config.layers)
    # Engines and Transformers disagree on whether the last layer's state is normalised.
    if not all(0 <= tap < depth - 1 for tap in taps) or list(taps) != sorted(set(taps)):
        raise UsageError(f"taps must rise and lie from 0 to {depth - 2}, for a target of {depth} layers.")
    if mask_token >= target.vocab_size:
        raise UsageError(f"mask_token must be below the target's vocabulary size, {target.vocab_size}.")
    return Shape(
        hidden=target.hidden_size,
        intermediate=target.intermediate_size,
        heads=target.num_attention_heads,
        kv_heads=target.num_key_value_heads,
        head_dim=getattr(target, "head_dim", None) or target.hidden_size // target.num_attention_heads,
        vocabulary=target.vocab_size,
        eps=target.rms_norm_eps,
        rope_theta=float(target.rope_parameters["rope_theta"]),
        target_layers=depth,
        taps=taps,
        layers=config.layers,
        block_size=config.block_size,
        mask_token=mask_token,
        sliding_layers=config.sliding_layers,
        sliding_window=config.sliding_window if config.sliding_layers else 0,
    )
