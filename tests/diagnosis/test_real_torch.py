"""Logs of failures that the installed torch really has."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.diagnosis.logs import explain, traceback


def test_real_failures(tmp_path):
    subprocess.run(
        [sys.executable, "-u", Path(__file__).with_name("torch_failures.py"), tmp_path], check=True
    )
    logs = {path.stem: path.read_bytes() for path in tmp_path.glob("*.log")}
    assert len(logs) > 20
    expected = {name: name.partition(".")[0] for name in logs}
    statuses = {name: int((tmp_path / f"{name}.status").read_text()) for name in logs}
    assert {name: explain(log).kind for name, log in logs.items()} == expected
    assert {name: explain(log, statuses[name]).kind for name, log in logs.items()} == expected

    assert statuses["fx-trace-race.threads"] == 0
    race = explain(logs["fx-trace-race.threads"], 0)
    assert (race.repeats, race.frames[-1].function) == ("the same error in 3 threads", "compile_wrapper")
    assert explain(logs["user-error.worker"]).exception == "KeyError"
    assert explain(logs["segfault.main"]).frames[-2].function == "null_pointer"


ones, functional, nn = torch.ones, torch.nn.functional, torch.nn
MISMATCHES = {
    "add": lambda: ones(2) + ones(3),
    "matmul": lambda: ones(2, 3) @ ones(2, 3),
    "matmul dtype": lambda: ones(2, 2) @ ones(2, 2).double(),
    "bmm": lambda: torch.bmm(ones(2, 2, 2), ones(3, 2, 2)),
    "bmm dtype": lambda: torch.bmm(ones(2, 2, 2), ones(2, 2, 2).double()),
    "bmm rank": lambda: torch.bmm(ones(2, 2), ones(2, 2, 2)),
    "dot": lambda: ones(2) @ ones(3),
    "mv": lambda: ones(2, 2) @ ones(3),
    "einsum": lambda: torch.einsum("ab,bc", ones(2, 3), ones(4, 2)),
    "einsum rank": lambda: torch.einsum("abc", ones(2, 3)),
    "view": lambda: ones(6).view(4, -1),
    "cat": lambda: torch.cat([ones(2, 2), ones(2, 3)]),
    "cat rank": lambda: torch.cat([ones(2, 2), ones(2)]),
    "stack": lambda: torch.stack([ones(2), ones(3)]),
    "split": lambda: ones(5).split([2, 2]),
    "expand": lambda: ones(2).expand(3),
    "expand rank": lambda: ones(2, 2).expand(2),
    "repeat": lambda: ones(2, 2).repeat(2),
    "permute": lambda: ones(2, 2).permute(0, 1, 2),
    "unflatten": lambda: ones(5).unflatten(0, (2, 2)),
    "assign": lambda: ones(4).__setitem__(torch.tensor([0, 1]), ones(3)),
    "in place": lambda: ones(1).add_(ones(3)),
    "in place dtype": lambda: ones(1).long().add_(0.5),
    "mask": lambda: ones(2)[ones(3).bool()],
    "mask dtype": lambda: ones(2).masked_fill(ones(2), 0),
    "where": lambda: torch.where(ones(2), 1, 0),
    "index dtype": lambda: ones(2)[ones(2)],
    "gather": lambda: ones(2, 2).gather(0, ones(2).long()),
    "gather size": lambda: ones(2, 2).gather(0, ones(2, 3).long()),
    "scatter": lambda: ones(2).scatter(0, ones(1).long(), ones(1).double()),
    "device": lambda: ones(2) + ones(2, device="meta"),
    "channels": lambda: nn.Conv2d(3, 1, 1)(ones(1, 1, 2, 2)),
    "conv rank": lambda: nn.Conv2d(3, 1, 1)(ones(2, 2)),
    "conv dtype": lambda: nn.Conv2d(1, 1, 1)(ones(1, 1, 2, 2).double()),
    "batch norm": lambda: nn.BatchNorm1d(3)(ones(2, 4)),
    "batch norm rank": lambda: nn.BatchNorm2d(3)(ones(2, 3)),
    "group norm": lambda: nn.GroupNorm(2, 4)(ones(2, 6)),
    "layer norm": lambda: nn.LayerNorm(3)(ones(2, 4)),
    "embedding dtype": lambda: nn.Embedding(3, 2)(ones(2)),
    "lstm": lambda: nn.LSTM(3, 2)(ones(1, 1, 4)),
    "lstm dtype": lambda: nn.LSTM(3, 2)(ones(1, 1, 3).double()),
    "attention": lambda: nn.MultiheadAttention(4, 2)(*[ones(1, 1, 6)] * 3),
    "attention mask": lambda: nn.MultiheadAttention(4, 2)(*[ones(2, 1, 4)] * 3, attn_mask=ones(3, 3)),
    "sdpa": lambda: functional.scaled_dot_product_attention(ones(1, 2, 2), *[ones(1, 2, 2).double()] * 2),
    "labels": lambda: functional.cross_entropy(ones(2, 3), ones(3).long()),
    "label dtype": lambda: functional.cross_entropy(ones(2, 3), ones(2)),
    "label rank": lambda: functional.cross_entropy(ones(2, 3), ones(2, 1).long()),
    "label map": lambda: functional.cross_entropy(ones(2, 3, 4, 4), ones(2, 1, 4, 4).long()),
    "bce": lambda: functional.binary_cross_entropy(ones(2, 1), ones(2)),
    "interpolate": lambda: functional.interpolate(ones(1, 1, 2), size=(2, 2)),
    "state dict": lambda: nn.Linear(2, 2).load_state_dict(nn.Linear(3, 2).state_dict()),
    "ragged": lambda: torch.tensor([[1], [1, 2]]),
}


@pytest.mark.parametrize("operation", MISMATCHES)
def test_what_torch_says_of_a_mismatch(operation):
    with pytest.raises((RuntimeError, ValueError, IndexError, AssertionError)) as raised:
        MISMATCHES[operation]()
    assert explain(traceback(f"{raised.typename}: {raised.value}")).kind == "tensor-mismatch", str(
        raised.value
    )
