"""Signs of trouble in a running job's output."""

from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.diagnosis.live import LiveScanner, find_bad_loss
from tests.diagnosis.logs import HANDLER, OOM, STEPS, THREAD, traceback

SHARED = Path(__file__).parents[3] / "shared" / "failure-logs"
TROUBLE = (
    STEPS + "best_loss=inf\nException in thread w-1:\n" + traceback(OOM, THREAD) + "step 30 loss nan lr 1\n"
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.integers(0, 2 * len(TROUBLE)), max_size=30))
def test_a_dead_thread_is_reported_once_wherever_the_chunks_are_cut(cuts):
    data = TROUBLE.encode() * 2
    edges = [0, *sorted(cuts), len(data)]
    scanner = LiveScanner()
    signs = [scanner.feed(data[start:end]) for start, end in pairwise(edges)]
    assert list(filter(None, signs)) == ["Exception in thread w-1"]


@pytest.mark.parametrize(
    "line",
    [
        "{'loss': nan, 'epoch': 0.3}",
        '{"train/loss": NaN}',
        "Loss: tensor(nan, device='cuda:0')",
        "Loss is inf, stopping",
        "loss_cls: -inf",
        "\x1b[31mloss:     nan\x1b[0m",
        "\r 10%|# | 1/10 [00:01<00:09, 1it/s, loss=nan]\r",
        "x" * 100_000 + " loss=nan",
    ],
    ids=lambda line: line[-30:],
)
def test_loss_that_is_not_finite(line):
    assert find_bad_loss(line.encode() + b"\n")


HEALTHY = [
    "loss 7.9 | nan_batches 0 | loss_scale: inf | loss information | across nan values",
    "loss=inf_norm loss: nano",
    "step 3: loss=inf, overflow, skipping the step",
    "val_loss improved from inf to 0.3; best loss: inf",
    "Exception ignored in: <function Loader.__del__>\n" + traceback("AssertionError", HANDLER),
    traceback(OOM, HANDLER),
]


@pytest.mark.parametrize("size", [1, 7, 65536])
def test_no_false_alarm(size):
    data = b"\n".join(
        [*(text.encode() for text in HEALTHY), *map(Path.read_bytes, SHARED.glob("healthy-*")), b""]
    )
    scanner = LiveScanner()
    assert not any(scanner.feed(data[start : start + size]) for start in range(0, len(data), size))
    assert not find_bad_loss(data)
