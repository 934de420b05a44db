"""The fit stage: resume, warm up serially, then let the threads run."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict

import torch

from trainer.data.sampling import Sampler
from trainer.files import require_same
from trainer.job import Job
from trainer.report import say
from trainer.target.loading import vocabulary_of
from trainer.training.checkpoint import Checkpoint, Saver
from trainer.training.loop import Loop
from trainer.training.optimizer import State
from trainer.training.team import Team


def fit(job: Job) -> None:
    config, hardware, shape = job.config, job.hardware, job.shape
    sampler = Sampler(job.corpus, config)
    state = _resume(job)
    if state.step >= sampler.steps:
        say(f"fit: {job.output.checkpoint} is already at step {state.step}. Raise steps or epochs to go on.")
        return
    say(
        f"fit: {shape.parameters / 1e6:,.1f}M parameters; steps {state.step + 1:,} to {sampler.steps:,}; "
        f"{sampler.training:,} conversations, {sampler.held_out} more held out; {hardware}"
    )
    with ExitStack() as stack:
        model = job.target.load(hardware.dtype)
        started = time.perf_counter()
        supply = stack.enter_context(closing(job.supply(model)))
        team = Team(config, hardware, shape, state.weights, vocabulary_of(model), job.corpus.longest)
        stack.enter_context(closing(team))
        del model
        if hardware.fast:
            say(f"fit: compiled, captured and checked in {time.perf_counter() - started:.1f} s")
            stack.enter_context(torch.compiler.set_stance("fail_on_recompile"))
        if hardware.main.type == "cpu":
            stack.enter_context(_sharing_cores(len(hardware.workers)))
        saver = stack.enter_context(closing(Saver(job.output.checkpoint, shape, job.recipe)))
        Loop(config, job.ranks, sampler, supply, team, state, saver).run()


def _resume(job: Job) -> State:
    state = State.fresh(job.shape.initial_weights(job.config.seed, job.hardware.main))
    if job.ranks.leads and job.output.checkpoint.exists():
        checkpoint = Checkpoint(job.output.checkpoint)
        require_same(
            checkpoint.recipe | asdict(checkpoint.shape), job.recipe | asdict(job.shape), checkpoint.path
        )
        checkpoint.restore(state)
    for buffer in state.buffers.values():
        job.ranks.copy_from_leader(buffer)
    state.step = job.ranks.leaders(state.step)
    return state


@contextmanager
def _sharing_cores(workers: int) -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // workers))
    try:
        yield
    finally:
        torch.set_num_threads(threads)
