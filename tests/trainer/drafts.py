"""Small random drafters and documents, and a slow drafter written straight from the definition."""

import numpy as np
import torch
import torch.nn.functional as F

from trainer.data.corpus import Document
from trainer.data.sampling import Sample
from trainer.model.drafter import Vocabulary
from trainer.model.shape import Shape

SHAPE = Shape(
    hidden=24,
    intermediate=40,
    heads=6,
    kv_heads=2,
    head_dim=8,
    vocabulary=50,
    eps=1e-6,
    rope_theta=1e4,
    target_layers=8,
    taps=(1, 5),
    layers=3,
    block_size=5,
    mask_token=49,
)


def random_model(shape=SHAPE):
    torch.manual_seed(0)
    weights = shape.initial_weights(0, torch.device("cpu")) + 0.2 * torch.randn(shape.parameters)
    return weights, Vocabulary(*torch.randn(2, shape.vocabulary, shape.hidden))


def random_batch(lengths=(30, 9, 21), anchors=8, seed=0):
    chance, samples = np.random.default_rng(seed), []
    for length in lengths:
        supervised = chance.random(length) < 0.8
        supervised[-2:] = True
        document = Document(chance.integers(49, size=length), supervised)
        samples.append(Sample(document, np.sort(chance.permutation(document.eligible)[:anchors])))
    return samples, [torch.from_numpy(chance.normal(size=(length, 48))).float() for length in lengths]


def block_alone(shape, named, vocabulary, states, token):
    """One block that is given only the states before its anchor. Full layers use no mask."""
    anchor, size = len(states), shape.block_size

    def norm(rows, name):
        return F.rms_norm(rows, rows.shape[-1:], named[f"{name}.weight"], shape.eps)

    def linear(rows, name):
        return rows @ named[f"{name}.weight"].T

    def heads(rows, name):
        return linear(rows, name).unflatten(1, (-1, shape.head_dim))

    def rope(rows, first):
        half = shape.head_dim // 2
        angles = torch.arange(first, first + len(rows))[:, None] * shape.rope_theta ** (
            -torch.arange(half) / half
        )
        turned = torch.complex(rows[..., :half], rows[..., half:]) * torch.exp(1j * angles)[:, None]
        return torch.cat([turned.real, turned.imag], -1)

    context = norm(linear(states, "fc"), "hidden_norm")
    stream = vocabulary.embedding[[token] + [shape.mask_token] * (size - 1)]
    shared = torch.arange(shape.heads) // (shape.heads // shape.kv_heads)
    for n in range(shape.layers):
        layer, attention = f"layers.{n}.", f"layers.{n}.self_attn."
        normed = norm(stream, layer + "input_layernorm")
        both = torch.cat([context, normed])
        queries = rope(norm(heads(normed, attention + "q_proj"), attention + "q_norm"), anchor)
        keys = rope(norm(heads(both, attention + "k_proj"), attention + "k_norm"), 0)
        scores = torch.einsum("qhd,khd->hqk", queries, keys[:, shared]) / shape.head_dim**0.5
        if n < shape.sliding_layers:
            back = torch.arange(anchor, anchor + size)[:, None] - torch.arange(anchor + size)
            scores = scores.masked_fill((back < 0) | (back >= shape.sliding_window), -torch.inf)
        mixed = torch.einsum("hqk,khd->qhd", scores.softmax(-1), heads(both, attention + "v_proj")[:, shared])
        stream = stream + linear(mixed.flatten(1), attention + "o_proj")
        normed = norm(stream, layer + "post_attention_layernorm")
        gated = F.silu(linear(normed, layer + "mlp.gate_proj")) * linear(normed, layer + "mlp.up_proj")
        stream = stream + linear(gated, layer + "mlp.down_proj")
    return norm(stream, "norm")[1:]
