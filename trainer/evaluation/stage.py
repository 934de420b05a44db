"""The eval stage: real speculative decoding of held-out prompts, checked against the target alone."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from trainer.data.sampling import Sampler
from trainer.errors import TrainerError
from trainer.evaluation.decoding import Decoded, decode, is_near_tie
from trainer.files import require_same
from trainer.job import Job
from trainer.model.drafter import Drafter
from trainer.report import record, say
from trainer.target.loading import vocabulary_of
from trainer.training.checkpoint import Checkpoint


def evaluate(job: Job) -> None:
    config, hardware = job.config, job.hardware
    documents = Sampler(job.corpus, config).held_out_documents()[: config.eval_prompts]
    if not job.ranks.leads:
        return
    checkpoint = Checkpoint(job.output.checkpoint)
    # With another split, the drafter would have been trained on these prompts.
    split = {key: job.recipe[key] for key in ("model", "seed", "eval_samples", "data")}
    require_same(checkpoint.recipe, split, checkpoint.path)
    if not documents:
        say("eval: no prompt is held out, so nothing is decoded")
        return
    model = job.target.load(hardware.dtype).to(hardware.main)
    weights = checkpoint.served_weights().to(hardware.main, hardware.dtype)
    drafter = Drafter(checkpoint.shape, weights, vocabulary_of(model))
    pairs = []
    for document in documents:
        prompt = document.tokens[: document.answers[-1][0]].tolist()
        drafted, plain = (
            decode(model, one, prompt, config.eval_tokens, job.target.stop_ids) for one in (drafter, None)
        )
        _require_agreement(model, prompt, drafted, plain)
        if drafted.cycles and plain.cycles:
            pairs.append((drafted, plain))
    if not pairs:
        say("eval: the target ended every answer at once, so there was nothing to draft")
        return
    same = sum(drafted.tokens == plain.tokens for drafted, plain in pairs)
    ties = "; the rest part at a near tie" if same < len(pairs) else ""
    say(f"eval: {same} of {len(pairs)} speculative answers equal the target's own{ties}")
    with_drafter, alone = zip(*pairs, strict=True)
    record(
        step=checkpoint.step,
        decode_tau=fmean(drafted.tau for drafted in with_drafter),
        decode_speedup=_token_seconds(alone) / _token_seconds(with_drafter),
        decode_identical=same / len(pairs),
    )


def _token_seconds(runs: Sequence[Decoded]) -> float:
    return sum(run.seconds for run in runs) / sum(len(run.tokens) - 1 for run in runs)


def _require_agreement(model: Any, prompt: list[int], drafted: Decoded, plain: Decoded) -> None:
    for n, (ours, theirs) in enumerate(zip(drafted.tokens, plain.tokens, strict=False)):
        if ours != theirs:
            if is_near_tie(model, prompt + plain.tokens[:n], ours, theirs):
                return
            raise TrainerError(
                f"speculative decoding left the target's own answer at token {n}, by more than rounding. "
                "The drafter is not the cause: run stage=eval precision=fp32 to check the target."
            )
