import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import settings as searching
from hypothesis import strategies as st

from tests.trainer.drafts import SHAPE, block_alone, random_batch, random_model
from trainer.config import Config
from trainer.data.corpus import Document
from trainer.data.sampling import Sample
from trainer.hardware import Hardware
from trainer.model.attention import TILE, Mask
from trainer.model.drafter import Drafter, Vocabulary
from trainer.model.kernels import PLAIN
from trainer.model.loss import Objective, accumulate
from trainer.model.operations import rope_angles
from trainer.model.packing import IGNORED, Pack, pack
from trainer.model.shape import default_taps
from trainer.training.team import Team

SLIDING = replace(SHAPE, sliding_layers=2, sliding_window=7)
CPU = torch.device("cpu")


def drafted(samples, features, shape=SHAPE, dtype=torch.float32):
    weights, tables = random_model(shape)
    drafter = Drafter(shape, weights.to(dtype), Vocabulary(tables.embedding.to(dtype), tables.head.to(dtype)))
    (whole,) = pack(samples, features, shape.block_size, 1000, 10000)
    hidden = drafter.draft(
        drafter.context(whole.joined_features().to(dtype)), whole.positions, whole.blocks()
    )
    return hidden.view(len(whole.table), shape.block_size - 1, -1).float()


@pytest.mark.parametrize("shape", [SHAPE, SLIDING, replace(SHAPE, layers=1)], ids=["full", "sliding", "one"])
def test_a_packed_block_equals_the_block_alone(shape):
    samples, features = random_batch()
    weights, vocabulary = random_model(shape)
    alone = [
        block_alone(shape, shape.named(weights), vocabulary, states[:anchor], sample.document.tokens[anchor])
        for sample, states in zip(samples, features, strict=True)
        for anchor in sample.anchors
    ]
    torch.testing.assert_close(drafted(samples, features, shape), torch.stack(alone), atol=1e-4, rtol=1e-4)


def test_nothing_from_the_anchor_on_reaches_a_block():
    samples, features = random_batch()
    before = drafted(samples, features)
    block, sample = len(samples[0].anchors) + len(samples[1].anchors) + 3, samples[2]
    anchor = sample.anchors[3]
    features[0], features[1] = features[0] + 1, features[1] - 1
    features[2][anchor:] += 1
    others = np.arange(len(sample.document)) != anchor
    sample.document.tokens[others] = (sample.document.tokens[others] + 1) % 49
    after = drafted(samples, features)
    assert torch.equal(after[block], before[block])
    assert not torch.allclose(after[block + 1], before[block + 1])
    features[2][anchor - 1] += 1
    assert not torch.allclose(drafted(samples, features)[block], before[block])


def slow_loss(shape, named, vocabulary, samples, features, kind):
    numerator = denominator = 0
    for sample, states in zip(samples, features, strict=True):
        tokens, supervised = sample.document.tokens, sample.document.supervised
        for a in sample.anchors:
            logits = block_alone(shape, named, vocabulary, states[:a], tokens[a]) @ vocabulary.head.T
            slots = [k for k in range(1, shape.block_size) if a + k < len(tokens) and supervised[a + k]]
            losses = {k: -logits[k - 1].log_softmax(0)[tokens[a + k]] for k in slots}
            smoothed = {k: 0.3 + 0.7 * math.exp(-loss.item()) for k, loss in losses.items()}
            for k in slots:
                paced = sum(math.prod(smoothed[i] for i in slots if i <= n) for n in slots if n >= k)
                weight = paced if kind == "dpace" else math.exp(-(k - 1) / 2.5)
                numerator = numerator + weight * losses[k]
                denominator += 1 if kind == "dpace" else weight
    return numerator / denominator


def team_gradient(shape, devices, **settings):
    weights, vocabulary = random_model(shape)
    config = Config(model="-", data="-", block_size=shape.block_size, dpace_alpha=0.3, **settings)
    team = Team(config, Hardware(devices, (), torch.float32), shape, weights * 0.5, vocabulary, 30)
    team.gradients(*random_batch(seed=1))  # an earlier step must leave nothing behind
    team.publish(weights)
    gradients, totals = team.gradients(*random_batch())
    team.close()
    return totals[0] / totals[1], gradients / totals[1]


@pytest.mark.parametrize(("shape", "kind"), [(SHAPE, "dflash"), (SLIDING, "dpace")])
def test_loss_and_gradient_follow_the_definition(shape, kind):
    weights, vocabulary = random_model(shape)
    wanted = slow_loss(shape, shape.named(weights.requires_grad_()), vocabulary, *random_batch(), kind)
    wanted.backward()
    loss, gradient = team_gradient(shape, (CPU,), loss=kind)
    assert float(loss) == pytest.approx(wanted.item(), rel=1e-5)
    torch.testing.assert_close(gradient, weights.grad, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("devices", "pack_anchors"),
    [((CPU,), 1), ((CPU,), 7), ((CPU,) * 3, 5), (tuple(torch.device("cpu", n) for n in (0, 1, 2, 1)), 512)],
)
def test_the_gradient_does_not_depend_on_the_split(devices, pack_anchors):
    whole, split = team_gradient(SHAPE, (CPU,)), team_gradient(SHAPE, devices, pack_anchors=pack_anchors)
    torch.testing.assert_close(split, whole, atol=1e-5, rtol=1e-4)


def test_padding_to_fixed_shapes_changes_nothing():
    weights, vocabulary = random_model()
    (exact,) = pack(*random_batch(), SHAPE.block_size, 100, 100)
    fixed = Pack([torch.randn(100, 48)], torch.arange(100), torch.ones(40, 7, dtype=torch.int64))
    fixed.overwrite(exact)
    shorter = replace(fixed, features=[fixed.features[0][:70]])
    found = []
    for item, kernels in ((exact, PLAIN), (shorter, replace(PLAIN, fixed_shapes=True))):
        gradients = torch.zeros_like(weights)
        drafter = Drafter(SHAPE, weights, vocabulary, gradients, kernels)
        found.append((accumulate(drafter, item, Objective("dpace", 1)), gradients))
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-4)


def test_rope_stays_fp32_in_a_bf16_model():
    cos, _ = rope_angles(torch.tensor([30001]), 8, 1e4)
    assert cos[0, 0] == pytest.approx(math.cos(30001), abs=1e-3)
    # In a window only distances matter. Angles in bf16 would not survive the move to position 3,001.
    shape, states = replace(SHAPE, sliding_layers=3, sliding_window=7), torch.randn(11, 48)
    near, far = (
        drafted(
            [Sample(Document(np.zeros(at + 2, np.int64), np.ones(at + 2, bool)), np.array([at]))],
            [torch.cat([torch.zeros(at - 11, 48), states])],
            shape,
            torch.bfloat16,
        )
        for at in (11, 3001)
    )
    assert (near - far).norm() / near.norm() < 0.03


@searching(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(2, 60), min_size=1, max_size=6), st.integers(1, 30), st.integers(60, 150))
def test_packs_hold_every_block_once_with_its_context(lengths, max_anchors, max_context):
    samples, features = random_batch(lengths, anchors=20)
    wanted = ((one, states, a) for one, states in zip(samples, features, strict=True) for a in one.anchors)
    for item in pack(samples, features, 5, max_anchors, max_context):
        assert len(item.table) <= max_anchors and len(item.positions) <= max_context
        for start, anchor, token, *labels in item.table.tolist():
            sample, states, wanted_anchor = next(wanted)
            assert (anchor, token) == (wanted_anchor, sample.document.tokens[anchor])
            assert torch.equal(item.joined_features()[start : start + anchor], states[:anchor])
            assert item.positions[start : start + anchor].tolist() == list(range(anchor))
            assert set(labels[len(sample.document) - anchor - 1 :]) <= {IGNORED}
    assert next(wanted, None) is None


@searching(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 1000), st.sampled_from([0, 3, 10, 16, 128]), st.booleans(), st.integers(1, 384))
def test_flex_tiles_cover_the_mask_and_full_ones_need_none(seed, block_size, causal, queries):
    chance = np.random.default_rng(seed)
    queries = max(1, queries // block_size) * block_size if block_size else queries
    first = torch.from_numpy(np.sort(chance.integers(0, 100, queries)))
    mask = Mask(first, torch.from_numpy(np.sort(chance.integers(0, 321, queries))), 320, block_size, causal)
    tiles = mask.tiles(384)

    def cells(counts, columns):
        grid = torch.zeros(columns.shape[2:], dtype=torch.bool)
        for row, count in enumerate(counts[0, 0]):
            grid[row, columns[0, 0, row, :count]] = True
        return grid.repeat_interleave(TILE, 0).repeat_interleave(TILE, 1)

    partial, full = (
        cells(tiles.kv_num_blocks, tiles.kv_indices),
        cells(tiles.full_kv_num_blocks, tiles.full_kv_indices),
    )
    rule = tiles.mask_mod(None, None, torch.arange(384)[:, None], torch.arange(mask.keys(384)))
    assert not (partial & full).any()
    assert torch.equal((full | partial & rule)[:queries, : mask.keys(queries)], mask.dense())
    assert not (full | partial & rule)[:queries, mask.keys(queries) :].any()


def test_the_published_recipe():
    assert [default_taps(depth, 5) for depth in (36, 28, 30)] == [
        (1, 9, 17, 25, 33),
        (1, 7, 13, 19, 25),
        (1, 8, 14, 20, 27),
    ]
    assert [default_taps(36, 1), default_taps(2, 5), default_taps(6, 5)] == [(18,), (0,), (1, 2, 3)]
    assert [Config(model="-", data="-", block_size=size).decay for size in (8, 10, 16)] == [4, 5, 7]
    _, whole_block = Objective("dflash", 7).weigh(torch.zeros(1, 15), torch.ones(1, 15, dtype=torch.bool))
    assert whole_block == pytest.approx(6.6306, abs=1e-4)
    sizes = {"hidden": 4096, "intermediate": 12288, "heads": 32, "kv_heads": 8, "head_dim": 128}
    assert replace(SHAPE, layers=5, taps=(1,) * 5, **sizes).parameters == 1_048_626_432
