"""One optimiser step of each trainer, given hidden states. A step returns the real anchors it trained on."""

import copy
import importlib
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol
from unittest.mock import MagicMock

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import Qwen3Config

from benchmarks.trainer.workload import BATCH, Workload
from trainer.data.sampling import Sample
from trainer.export import drafter_config
from trainer.hardware import Hardware
from trainer.model.operations import pad_rows
from trainer.training.optimizer import State, length
from trainer.training.team import Team

Batch = list[Sample]


class Contender(Protocol):
    def prepare(self, batches: list[Batch]) -> list[Callable[[], int]]: ...


def peer(name: str) -> Any:
    """Peers are installed only where they are measured."""
    module, _, attribute = name.rpartition(".")
    return getattr(importlib.import_module(module), attribute)


def our_team(work: Workload, weights: Tensor, dtype: torch.dtype, fast: bool, fp8: bool = False) -> Team:
    hardware = Hardware((work.device,), (), dtype, fast, fp8)
    tables = type(work.vocabulary)(work.vocabulary.embedding.to(dtype), work.vocabulary.head.to(dtype))
    return Team(work.config, hardware, work.shape, weights, tables, work.config.max_length)


def _real_anchors(batch: Batch) -> int:
    return sum(len(sample.anchors) for sample in batch)


class Ours:
    def __init__(self, work: Workload, fp8: bool = False) -> None:
        self._work, self._state = work, State.fresh(work.shape.initial_weights(0, work.device))
        self._team = our_team(work, self._state.weights, torch.bfloat16, fast=True, fp8=fp8)

    def prepare(self, batches: list[Batch]) -> list[Callable[[], int]]:
        return [partial(self._step, batch) for batch in batches]

    def _step(self, batch: Batch) -> int:
        gradients, totals = self._team.gradients(batch, self._work.features(batch))
        self._state.update(gradients, max(float(totals[1]), length(gradients)), 1e-5)
        self._team.publish(self._state.weights)
        return _real_anchors(batch)


def specforge_model(
    work: Workload, backend: str, dtype: torch.dtype, liger: bool = False, **options: Any
) -> Any:
    config = Qwen3Config(**drafter_config(work.shape, work.target))
    config._attn_implementation = backend
    kernels = peer("specforge.modeling.draft.dflash_kernels.load_liger_dflash_kernels")() if liger else None
    with work.device:
        draft = peer("specforge.modeling.draft.dflash.DFlashDraftModel")(config, kernels)
    for parameter in draft.parameters():  # not draft.to(), which would round the RoPE frequencies too
        parameter.data = parameter.data.to(dtype)
    head = torch.nn.Linear(1, 1, bias=False)
    head.weight = torch.nn.Parameter(work.vocabulary.head.to(dtype), requires_grad=False)
    return peer("specforge.algorithms.common.dflash_family_model.OnlineDFlashModel")(
        draft,
        head,
        torch.nn.Embedding.from_pretrained(work.vocabulary.embedding.to(dtype)),
        work.shape.mask_token,
        block_size=work.shape.block_size,
        attention_backend=backend,
        num_anchors=work.config.anchors,
        loss_decay_gamma=work.config.decay,
        loss_type=work.config.loss,
        **options,
    )


def specforge_inputs(work: Workload, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """Tokens, hidden states and loss mask, padded to the batch's longest as its collator does."""
    tokens = [torch.from_numpy(sample.document.tokens) for sample in batch]
    masks = [torch.from_numpy(sample.document.supervised).float() for sample in batch]
    ids, states, mask = (
        pad_sequence(rows, True).to(work.device) for rows in (tokens, work.features(batch), masks)
    )
    return ids, states, mask


class SpecForge:
    def __init__(self, work: Workload, **options: Any) -> None:
        self._work, self._model = work, specforge_model(work, "flex_attention", torch.bfloat16, **options)
        self._optimizer = peer("specforge.optimizer.BF16Optimizer")(
            self._model.draft_model, 1e-5, max_grad_norm=1.0
        )

    def prepare(self, batches: list[Batch]) -> list[Callable[[], int]]:
        return [partial(self._step, batch) for batch in batches]

    def _step(self, batch: Batch) -> int:
        self._model(*specforge_inputs(self._work, batch))[0].backward()
        self._optimizer.step()
        return _real_anchors(batch)


class Speculators:
    """Compiled, with its fused cross-entropy and fused AdamW.

    It draws a fixed number of anchors from one packed row, so it gets the same sequences in rows that
    it can fill, rather than four at a time.
    """

    def __init__(self, work: Workload) -> None:
        # Its package imports its data loader, which is not timed and needs packages that a step does not.
        sys.modules.setdefault("speculators.train.data", MagicMock())
        self._work, shape = work, work.shape
        # Torch 2.11 cannot trace its two loss kernels while they share one list of configurations.
        kernel = peer("speculators.losses.fused.loss_backward_kernel")
        kernel.configs = copy.deepcopy(kernel.configs)
        layers = Qwen3Config(**drafter_config(shape, work.target))
        layers._attn_implementation = "simple_flex_attention"
        config = peer("speculators.DFlashSpeculatorConfig")(
            transformer_layer_config=layers,
            draft_vocab_size=shape.vocabulary,
            block_size=shape.block_size,
            aux_hidden_state_layer_ids=[tap + 1 for tap in shape.taps],
            mask_token_id=shape.mask_token,
            speculators_config=peer("speculators.SpeculatorsConfig")(
                algorithm="dflash",
                proposal_methods=[peer("speculators.proposals.greedy.GreedyTokenProposalConfig")()],
                default_proposal_method="greedy",
                verifier=peer("speculators.VerifierConfig")(name_or_path=None, architectures=[]),
            ),
        )
        with work.device:
            self._model = peer("speculators.DFlashDraftModel")(config)
        self._model.embed_tokens.weight.data = work.vocabulary.embedding
        self._model.lm_head.weight.data = self._model.verifier_lm_head.weight.data = work.vocabulary.head
        self._trained = [parameter for parameter in self._model.parameters() if parameter.requires_grad]
        self._optimizer = torch.optim.AdamW(self._trained, 1e-5, fused=True)
        self._options = self._model.get_trainer_kwargs(
            loss_fn="ce",
            loss_implementation="fused",
            max_anchors=BATCH * work.config.anchors,
            dflash_decay_gamma=7.0,
        )[0]

    def prepare(self, batches: list[Batch]) -> list[Callable[[], int]]:
        samples = [sample for batch in batches for sample in batch]
        ragged = any(len(sample.document) < self._work.config.max_length for sample in samples)
        width = self._work.config.max_length * 4 // 3 if ragged else BATCH * self._work.config.max_length
        rows: list[Batch] = []
        for sample in sorted(samples, key=lambda sample: -len(sample.document)):
            fits = (row for row in rows if sum(len(one.document) for one in [*row, sample]) <= width)
            if row := next(fits, None):
                row.append(sample)
            else:
                rows.append([sample])
        return [partial(self._step, row, width) for row in (rows[:-1] if ragged else rows)]

    def _step(self, row: Batch, width: int) -> int:
        def joined(parts: list[Tensor]) -> Tensor:
            return pad_rows(torch.cat(parts), width)[None].to(self._work.device)

        documents = [sample.document for sample in row]
        states = joined(self._work.features(row))
        with torch.autocast(self._work.device.type, torch.bfloat16):
            _, loss, _ = self._model(
                hidden_states=states,
                input_ids=joined([torch.from_numpy(one.tokens) for one in documents]),
                loss_mask=joined([torch.from_numpy(one.supervised) for one in documents]),
                verifier_last_hidden_states=states[..., : self._work.shape.hidden].contiguous(),
                document_ids=joined([torch.full((len(one),), n + 1) for n, one in enumerate(documents)]) - 1,
                position_ids=joined([torch.arange(len(one)) for one in documents]),
                **self._options,
            )
        self._optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._trained, 1.0)
        self._optimizer.step()
        return min(int(self._options["max_anchors"]), sum(int(one.supervised.sum()) for one in documents))


CONTENDERS: dict[str, Callable[[Workload], Contender]] = {
    "ours": Ours,
    "ours-fp8": partial(Ours, fp8=True),
    "specforge": SpecForge,
    # Its faster options: Liger's kernels, and logits kept instead of recomputed.
    "specforge-tuned": partial(SpecForge, liger=True, objective_chunk_blocks=0),
    "speculators": Speculators,
}
