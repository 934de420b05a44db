"""Greedy decoding of one prompt, with the drafter and without."""

import inspect
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from trainer.model.drafter import Blocks, Drafter


@dataclass(frozen=True)
class Decoded:
    tokens: list[int]
    cycles: int  # passes of the target after the prompt's
    seconds: float  # of those passes

    @property
    def tau(self) -> float:
        return (len(self.tokens) - 1) / self.cycles


@torch.no_grad()
def decode(
    model: Any, drafter: Drafter | None, prompt: Sequence[int], limit: int, stops: Collection[int]
) -> Decoded:
    """Every token is the target's own choice; the drafter only lets one pass settle several."""
    cache = DynamicCache()
    # Transformers renamed this argument within version 5.
    cached = {"cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values": cache}

    def run_target(tokens: Sequence[int], keep: int) -> tuple[list[int], Tensor]:
        ids = torch.tensor([tokens], device=model.device)
        result = model(
            ids, **cached, use_cache=True, output_hidden_states=drafter is not None, logits_to_keep=keep
        )
        choices = result.logits[0].argmax(-1).tolist()
        if drafter is None:
            return choices, ids.new_empty(len(tokens), 0)
        return choices, drafter.context(
            torch.cat([result.hidden_states[tap + 1][0] for tap in drafter.shape.taps], 1)
        )

    tokens, context = run_target(prompt, keep=1)
    cycles, started = 0, time.perf_counter()
    while len(tokens) < limit and not any(token in stops for token in tokens):
        proposals = _propose(drafter, context, tokens[-1]) if drafter else []
        choices, fresh = run_target([tokens[-1], *proposals], keep=0)
        accepted = next((n for n, token in enumerate(proposals) if token != choices[n]), len(proposals))
        tokens += choices[: accepted + 1]
        context = torch.cat([context, fresh[: accepted + 1]])
        if accepted < len(proposals):
            cache.crop(accepted - len(proposals))
        cycles += 1
    end = next((n + 1 for n, token in enumerate(tokens) if token in stops), limit)
    return Decoded(tokens[: min(end, limit)], cycles, time.perf_counter() - started)


def _propose(drafter: Drafter, context: Tensor, token: int) -> list[int]:
    block = Blocks(*torch.tensor([[token], [len(context)], [0]], device=context.device))
    return drafter.propose(context, torch.arange(len(context), device=context.device), block)[0].tolist()


@torch.no_grad()
def is_near_tie(model: Any, prefix: Sequence[int], first: int, second: int) -> bool:
    """Whether rounding can decide between two tokens, as it does between passes of different lengths."""
    logits = model(torch.tensor([prefix], device=model.device), logits_to_keep=1).logits[0, -1].float()
    rounding = max(8 * torch.finfo(model.dtype).eps, 1e-4) * float(logits.abs().max())
    return float(logits.max() - logits[[first, second]].min()) <= rounding
