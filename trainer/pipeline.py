"""Runs the stages in order."""

import gc
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import torch

from trainer.config import Config
from trainer.data.corpus import batched
from trainer.data.generate import generate
from trainer.errors import UsageError
from trainer.evaluation.stage import evaluate
from trainer.export import export
from trainer.files import Output
from trainer.hardware import choose_hardware
from trainer.job import Job
from trainer.model.shape import drafter_shape
from trainer.ranks import join_ranks
from trainer.report import say
from trainer.target.loading import Target
from trainer.training.fit import fit


def run(config: Config) -> None:
    if config.stages != ("export",) and not Path(config.data).is_file():
        raise UsageError(f"there is no file {config.data}. Set data= to one JSONL, JSON or Parquet file.")
    hardware = choose_hardware(config)
    if hardware.main.type == "cpu":
        config = config.for_cpu()
    # cuDNN's attention plans anew for every length, which costs more than it saves here.
    torch.backends.cuda.enable_cudnn_sdp(False)
    target = Target(config.model)
    drafter_shape(config, target.config, config.mask_token or 0)  # refuse bad taps before hours of generating
    with join_ranks(hardware.main) as ranks:
        # Ranks may or may not share a disk, so the others keep their copies apart.
        output = Output(Path(config.output) / ("" if ranks.leads else f"rank-{ranks.rank}"))
        with output.claimed():
            job = Job(config, hardware, ranks, output, target)
            for stage in config.stages:
                try:
                    _STAGES[stage](job)
                except torch.OutOfMemoryError as error:
                    knobs = "generate_batch" if stage == "generate" else "pack_anchors, max_length or workers"
                    error.add_note(f"The {stage} stage ran out of GPU memory. Lower {knobs}.")
                    raise
                gc.collect()  # graphs and their owners refer to each other, and hold GPU memory


def _generate(job: Job) -> None:
    if job.ranks.leads:
        generate(job.config, job.target, job.template, job.hardware, job.output)
    _ = job.corpus  # reports bad rows, and fails if nothing is left


def _cache(job: Job) -> None:
    cache, corpus = job.cache, job.corpus
    if not cache.complete:
        cache.require_space()
        say(f"cache: writing {cache.size / 1e9:,.2f} GB of hidden states")
        batches = batched((corpus[index] for index in range(cache.documents, corpus.documents)), 32)
        with closing(job.supply(job.target.load(job.hardware.dtype))) as supply:
            cache.fill(states for _, states in supply.stream(batches, list))
    say(f"cache: complete in {job.output.cache}")


def _export(job: Job) -> None:
    if job.ranks.leads:
        export(job.output, job.target)


_STAGES: dict[str, Callable[[Job], None]] = {
    "generate": _generate,
    "cache": _cache,
    "fit": fit,
    "export": _export,
    "eval": evaluate,
}
