"""Compares loss and gradients with SpecForge's on the same weights and anchors. Fails if they differ.

On a GPU: our compiled bf16 path, with SpecForge in fp32 to show what bf16 rounding is.
On a CPU: tiny shapes, both in fp32.
"""

import json
import sys
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.trainer.contenders import Batch, our_team, specforge_inputs, specforge_model
from benchmarks.trainer.workload import Workload

CASES: list[tuple[str, dict[str, Any]]] = [
    ("qwen3-0.6b", {}),
    ("qwen3-0.6b", {"loss": "dpace", "sliding_layers": 2, "sliding_window": 100}),
    ("awkward", {"block_size": 10, "layers": 2, "pack_anchors": 128}),
]


def theirs(work: Workload, weights: Tensor, batch: Batch, dtype: torch.dtype) -> tuple[float, Tensor]:
    model = specforge_model(work, "sdpa", dtype)
    model.draft_model.load_state_dict(work.shape.named(weights))
    anchors = pad_sequence([torch.from_numpy(sample.anchors) for sample in batch], True, -1).to(work.device)
    model._sample_anchor_positions = lambda *_: (anchors.clamp(min=0), anchors >= 0)
    tokens, states, mask = specforge_inputs(work, batch)
    loss = model(tokens, states.to(dtype), mask)[0]
    loss.backward()
    gradients = [model.draft_model.get_parameter(name).grad.flatten() for name in work.shape.tensors]
    return loss.item(), torch.cat(gradients).float()


def ours(work: Workload, weights: Tensor, batch: Batch, dtype: torch.dtype) -> tuple[float, Tensor]:
    team = our_team(work, weights, dtype, fast=work.device.type == "cuda")
    gradients, totals = team.gradients(batch, [states.to(dtype) for states in work.features(batch)])
    # SpecForge divides D-PACE by the number of sequences.
    divisor = len(batch) if work.config.loss == "dpace" else float(totals[1])
    return float(totals[0]) / divisor, gradients / divisor


def difference(work: Workload, one: tuple[float, Tensor], other: tuple[float, Tensor]) -> dict[str, float]:
    errors, sizes = work.shape.named(one[1] - other[1]), work.shape.named(other[1])
    return {
        "loss": abs(one[0] / other[0] - 1),
        "gradient": float((one[1] - other[1]).norm() / other[1].norm()),
        "worst_tensor": float(
            torch.stack([errors[name].norm() / sizes[name].norm() for name in sizes]).max()
        ),
    }


def agrees(shapes: str, case: dict[str, Any], on_gpu: bool) -> bool:
    sizes = (
        {"max_length": 1536, "anchors": 200, "pack_anchors": 512}
        if on_gpu
        else {"max_length": 512, "anchors": 50}
    )
    device = torch.device("cuda", 0) if on_gpu else torch.device("cpu")
    work = Workload(shapes if on_gpu else "tiny", device, sizes | case)
    weights = work.shape.initial_weights(0, device)
    weights = (weights * (1 + 0.1 * torch.randn_like(weights))).bfloat16().float()  # gains unlike each other
    batch, dtype = work.batches(True, 1)[0], torch.bfloat16 if on_gpu else torch.float32
    exact, mine = theirs(work, weights, batch, torch.float32), ours(work, weights, batch, dtype)
    report = {"ours against SpecForge fp32": (found := difference(work, mine, exact))}
    allowed = dict.fromkeys(found, 1e-4)
    if on_gpu:
        rounded = theirs(work, weights, batch, dtype)
        report["SpecForge bf16 against SpecForge fp32"] = (rounding := difference(work, rounded, exact))
        report["ours against SpecForge bf16"] = difference(work, mine, rounded)
        allowed = {key: max(1e-3, 1.5 * value) for key, value in rounding.items()}
    print(json.dumps({"shapes": work.name, **case, **report}), flush=True)
    return all(found[key] <= allowed[key] for key in found)


if __name__ == "__main__":
    verdicts = [agrees(*case, torch.cuda.is_available()) for case in CASES]
    print("agree" if all(verdicts) else "DIFFER")
    sys.exit(not all(verdicts))
