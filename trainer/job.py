"""What the stages of one run share. Each part is made when a stage first needs it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trainer.config import Config
from trainer.data.corpus import FILES, Corpus, prepare_corpus
from trainer.data.template import ChatTemplate
from trainer.files import Output
from trainer.hardware import Hardware
from trainer.model.shape import Shape, drafter_shape
from trainer.ranks import Ranks
from trainer.target.cache import Cache
from trainer.target.loading import Target
from trainer.target.supply import Supply


@dataclass(frozen=True)
class Job:
    config: Config
    hardware: Hardware
    ranks: Ranks
    output: Output
    target: Target

    @cached_property
    def template(self) -> ChatTemplate:
        return ChatTemplate(self.target.tokenizer, self.config.thinking)

    @cached_property
    def corpus(self) -> Corpus:
        """The leader's, on every rank; so all ranks must ask for it at the same point."""
        if self.ranks.leads:
            prepare_corpus(self.config, self.template, self.output)
        for name in FILES:
            self.ranks.fetch(self.output.corpus / name)
        return Corpus(self.output.corpus)

    @cached_property
    def shape(self) -> Shape:
        mask_token = self.config.mask_token
        if mask_token is None:
            mask_token = self.target.mask_token(self.corpus.unused_special_ids)
        return drafter_shape(self.config, self.target.config, mask_token)

    @property
    def recipe(self) -> dict[str, object]:
        """What must stay the same for a checkpoint to be continued. The rate and the length may change."""
        keys = ("model", "max_length", "thinking", "seed", "batch_size", "anchors", "loss", "eval_samples")
        return {key: getattr(self.config, key) for key in keys} | {"data": self.corpus.digest}

    @property
    def cache(self) -> Cache:
        return Cache(self.output.cache, self.corpus, self.config.model, self.shape, self.hardware.dtype)

    def supply(self, model: Any) -> Supply:
        if self.cache.complete:
            return Supply.cached(self.cache, self.hardware)
        return Supply.online(model, self.shape.taps, self.hardware, self.corpus.longest)
