"""Loads an export in SpecForge and decodes with its decoder and ours. Fails unless they agree.

`python -m benchmarks.trainer.interop ARGS`, with the arguments of a finished run, in its working folder.
"""

import sys
from pathlib import Path
from statistics import fmean

import torch

from benchmarks.trainer.contenders import peer
from trainer.arguments import parse
from trainer.data.corpus import Corpus
from trainer.data.sampling import Sampler
from trainer.evaluation.decoding import Decoded, decode
from trainer.files import Output
from trainer.model.drafter import Drafter
from trainer.target.loading import Target, vocabulary_of
from trainer.training.checkpoint import Checkpoint


def main() -> bool:
    config = parse(sys.argv[1:]).for_cpu()
    output, target = Output(Path(config.output)), Target(config.model)
    theirs, report = peer("specforge.modeling.draft.dflash.DFlashDraftModel").from_pretrained(
        output.drafter, dtype=torch.float32, output_loading_info=True
    )
    faults = {key: found for key, found in report.items() if found}
    model, checkpoint = target.load(torch.float32), Checkpoint(output.checkpoint)
    ours = Drafter(checkpoint.shape, checkpoint.served_weights().float(), vocabulary_of(model))
    passes: list[None] = []
    theirs.register_forward_hook(lambda *_: passes.append(None))
    pairs = []
    for document in Sampler(Corpus(output.corpus), config).held_out_documents()[: config.eval_prompts]:
        prompt = document.tokens[: document.answers[-1][0]].tolist()
        passes.clear()
        tokens = theirs.spec_generate(
            model, torch.tensor([prompt]), config.eval_tokens, list(target.stop_ids), 0.0
        )
        # Its decoder goes on until the anchor is past the limit, which is our limit plus one.
        mine = decode(model, ours, prompt, config.eval_tokens + 1, target.stop_ids)
        pairs.append(
            (
                Decoded(mine.tokens[: config.eval_tokens], mine.cycles, 0),
                Decoded(tokens[0, len(prompt) :].tolist(), len(passes), 0),
            )
        )
    same = sum(mine == other for mine, other in pairs)
    print(f"missing or unexpected tensors: {faults or 'none'}")
    print(f"same tokens and cycles: {same} of {len(pairs)}")
    for name, runs in zip(("ours", "SpecForge"), zip(*pairs, strict=True), strict=True):
        print(f"tau, {name}: {fmean(run.tau for run in runs):.4f}")
    return not faults and same == len(pairs)


if __name__ == "__main__":
    sys.exit(not main())
