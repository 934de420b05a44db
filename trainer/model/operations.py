"""The arithmetic between matrix products, in plain torch. Statistics and angles are always fp32."""

import torch
from torch import Tensor


def norm(rows: Tensor, gain: Tensor, eps: float) -> Tensor:
    wide = rows.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * gain).to(rows.dtype)


def add_norm(stream: Tensor, update: Tensor, gain: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """The residual stream after an update, and the next sublayer's input."""
    stream = stream + update
    return stream, norm(stream, gain, eps)


def rope_angles(positions: Tensor, head_dim: int, theta: float) -> tuple[Tensor, Tensor]:
    channels = torch.arange(0, head_dim, 2, dtype=torch.float32, device=positions.device)
    angles = positions.float()[:, None] / theta ** (channels / head_dim)
    return angles.cos(), angles.sin()


def rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """RoPE on [rows, heads, channels], pairing each channel with the one half a head away."""
    first, second = heads.float().chunk(2, dim=-1)
    cos, sin = cos[:, None], sin[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(heads.dtype)


def norm_rotate(heads: Tensor, gain: Tensor, cos: Tensor, sin: Tensor, eps: float) -> Tensor:
    return rotate(norm(heads.float(), gain, eps), cos, sin).to(heads.dtype)


def keys_and_values(context: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
    """From rows that hold a key and a value side by side, all keys and all values."""
    half = own.shape[1] // 2
    return torch.cat([context[:, :half], own[:, :half]]), torch.cat([context[:, half:], own[:, half:]])


def swiglu(gate_and_up: Tensor) -> Tensor:
    gate, up = gate_and_up.chunk(2, dim=-1)
    return torch.nn.functional.silu(gate) * up


def softmax_gradient(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's cross-entropy, whether its label came first, and softmax minus one-hot."""
    log_chances = logits.log_softmax(-1, dtype=torch.float32)
    picked = log_chances.gather(1, labels[:, None])
    first = picked[:, 0] >= log_chances.amax(-1)
    slope = log_chances.exp_().scatter_(1, labels[:, None], picked.expm1())
    return -picked[:, 0], first, slope.to(logits.dtype)


def pad_rows(rows: Tensor, count: int) -> Tensor:
    if len(rows) == count:
        return rows.contiguous()
    return torch.cat([rows, rows.new_zeros(count - len(rows), *rows.shape[1:])])
