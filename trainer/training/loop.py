"""The main thread's loop: hand out a step, reduce, check, save, update, report."""

import math
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from trainer.config import Config
from trainer.data.corpus import Document
from trainer.data.sampling import Sample, Sampler
from trainer.errors import Stopped, TrainerError
from trainer.evaluation.acceptance import held_out_tau
from trainer.model.loss import TOTALS
from trainer.ranks import Ranks
from trainer.report import record
from trainer.target.supply import Supply
from trainer.training.checkpoint import Saver
from trainer.training.meter import Meter
from trainer.training.optimizer import State, learning_rate, length
from trainer.training.team import Team

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@dataclass
class Loop:
    config: Config
    ranks: Ranks
    sampler: Sampler
    supply: Supply
    team: Team
    state: State
    saver: Saver

    def run(self) -> None:
        config, state, steps = self.config, self.state, self.sampler.steps
        saved = state.step
        shares = (
            self.sampler.samples(step, self.ranks.rank, self.ranks.count) for step in range(saved, steps)
        )
        with _noting_signals() as received:
            if state.step == 0:
                self._evaluate()
            meter = Meter()
            for samples, features in self.supply.stream(shares, _documents):
                gradients, totals = self._reduce(samples, features, received)
                norm = self._finite_norm(gradients, totals)
                # Saved only now, when these weights have given a finite loss.
                stop = next((number for number in _STOP_SIGNALS if totals[number.name]), None)
                if state.step > saved and (stop or state.step % config.save_every == 0):
                    self._save()
                if stop:
                    self.saver.wait()
                    self.ranks.leaders(None)  # torchrun ends all ranks when one leaves
                    raise Stopped(f"stopped and saved at step {state.step}. Run it again to continue.", stop)
                rate = learning_rate(state.step, steps, config.lr, config.warmup)
                state.update(gradients, totals["denominator"] * max(1, norm / config.clip), rate)
                self.team.publish(state.weights)
                self.saver.check()
                meter.add(totals)
                if self.ranks.leads and (state.step % config.log_every == 0 or state.step in (1, steps)):
                    record(step=state.step, **meter.take(), lr=rate, grad_norm=norm)
                if state.step % config.eval_every == 0 and state.step < steps:
                    with meter.paused():
                        self._evaluate()
            if not math.isfinite(float(state.weights.sum())):
                raise self._diverged("weights are")
            self._save()
            self._evaluate()
            self.saver.wait()
            if received:
                raise Stopped("stopped and saved after the last step. Run it again to finish.", received[0])

    def _reduce(
        self, samples: Sequence[Sample], features: Sequence[Tensor], received: list[int]
    ) -> tuple[Tensor, dict[str, float]]:
        """The whole step's gradient and sums. Signals travel with them, so that all ranks stop together."""
        gradients, sums = self.team.gradients(samples, features)
        self.ranks.add_up(gradients)
        totals = dict(zip(TOTALS, sums.tolist(), strict=True))
        totals["tokens"] = sum(len(sample.document) for sample in samples)
        totals |= {number.name: number in received for number in _STOP_SIGNALS}
        shared = torch.tensor(list(totals.values()), dtype=torch.float64)
        self.ranks.add_up(shared)
        return gradients, dict(zip(totals, shared.tolist(), strict=True))

    def _finite_norm(self, gradients: Tensor, totals: dict[str, float]) -> float:
        loss = totals["numerator"] / totals["denominator"]
        norm = length(gradients) / totals["denominator"]
        if not math.isfinite(loss + norm):
            if self.ranks.leads:
                record(step=self.state.step + 1, loss=loss, grad_norm=norm)
            raise self._diverged("gradient is" if math.isfinite(loss) else "loss is")
        return norm

    def _diverged(self, what: str) -> TrainerError:
        return TrainerError(
            f"the {what} not finite after step {self.state.step}. "
            "The last good checkpoint, if there is one, is kept. Run again with a lower lr."
        )

    def _save(self) -> None:
        if self.ranks.leads:
            self.saver.save(self.state)

    def _evaluate(self) -> None:
        if self.sampler.held_out:
            documents = self.sampler.held_out_documents()[self.ranks.rank :: self.ranks.count]
            tau = held_out_tau(self.team.drafter, self.supply, documents, self.ranks)
            if self.ranks.leads:
                record(step=self.state.step, tau=tau)


def _documents(samples: Sequence[Sample]) -> list[Document]:
    return [sample.document for sample in samples]


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    received: list[int] = []
    previous = {
        number: signal.signal(number, lambda got, _: received.append(got)) for number in _STOP_SIGNALS
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
