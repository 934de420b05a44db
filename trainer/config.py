"""Every setting, with its default and its limits."""

from dataclasses import dataclass, field, replace
from typing import Any

from trainer.errors import UsageError

STAGES = ("generate", "cache", "fit", "export", "eval")

# The paper's sizes take a CPU minutes a step. These apply there unless they are set.
CPU_DEFAULTS: dict[str, Any] = {
    "anchors": 32,
    "pack_anchors": 64,
    "max_new_tokens": 128,
    "generate_batch": 16,
    "eval_samples": 4,
    "eval_prompts": 2,
    "eval_tokens": 32,
}


def _setting(default: Any, doc: str, low: float = 0, high: float = 1e9, choices: tuple[str, ...] = ()) -> Any:
    return field(default=default, metadata={"doc": doc, "low": low, "high": high, "choices": choices})


@dataclass(frozen=True, kw_only=True)
class Config:
    model: str = _setting("", "the target: a hub name or a folder")
    data: str = _setting("", "conversations or prompts: a JSONL, JSON or Parquet file")
    output: str = _setting("output", "folder for everything that the run writes")
    stage: tuple[str, ...] = _setting(("all",), "parts to run", choices=("all", *STAGES))
    seed: int = _setting(0, "decides first weights, held-out set, order and anchors", high=2**32 - 1)

    max_new_tokens: int = _setting(2048, "longest generated answer", low=2)
    thinking: bool = _setting(False, "the chat template's thinking mode; match it to serving")
    regenerate: bool = _setting(False, "replace each conversation's last answer with the target's own")
    generate_batch: int = _setting(64, "prompts answered at once", low=1, high=4096)
    endpoint: str = _setting("", "OpenAI-compatible base URL that answers instead; key in $OPENAI_API_KEY")
    endpoint_model: str = _setting("", "the model's name at the endpoint, if it is not `model`")
    max_length: int = _setting(3072, "tokens kept of a conversation", low=4, high=131072)
    cache: bool = _setting(False, "store hidden states on disk once instead of computing them every step")

    layers: int = _setting(5, "drafter layers", low=1, high=64)
    block_size: int = _setting(16, "slots in a block, the anchor included", low=2, high=128)
    taps: tuple[int, ...] = _setting((), "target layers to read; by default one for each drafter layer")
    sliding_layers: int = _setting(0, "how many of the first layers have a sliding window")
    sliding_window: int = _setting(2048, "width of that window", low=2)
    mask_token: int | None = _setting(None, "id that fills unknown slots; by default an unused one")

    steps: int | None = _setting(None, "optimiser steps; takes the place of epochs", low=1)
    epochs: float = _setting(6.0, "passes over the data", low=1e-9, high=1e6)
    batch_size: int = _setting(4, "sequences in a step, over all workers and ranks", low=1, high=65536)
    anchors: int = _setting(512, "most blocks drawn from a sequence", low=1)
    loss: str = _setting("dflash", "the paper's decaying weights, or D-PACE", choices=("dflash", "dpace"))
    gamma: float | None = _setting(None, "decay of the weights; by default it follows block_size", low=0.01)
    dpace_alpha: float = _setting(0.5, "D-PACE's smoothing", high=1)
    lr: float = _setting(6e-4, "peak learning rate", low=1e-12)
    warmup: float = _setting(0.04, "share of the steps over which the rate rises", high=1)
    clip: float = _setting(1.0, "largest gradient norm", low=1e-9)

    device: str = _setting("auto", "where to run", choices=("auto", "cpu", "cuda"))
    workers: int | None = _setting(None, "worker threads; by default one a GPU", low=1, high=24)
    target_gpus: int = _setting(0, "GPUs kept for the target alone; with 0 it shares the workers'")
    precision: str = _setting("auto", "bf16 on a GPU, fp32 on a CPU", choices=("auto", "fp32", "bf16", "fp8"))
    compile: bool = _setting(True, "on a GPU, use compiled kernels and CUDA graphs")
    pack_anchors: int = _setting(512, "blocks in a micro-batch; lower it to save memory", low=1, high=16384)

    log_every: int = _setting(10, "steps between metric lines", low=1)
    save_every: int = _setting(1000, "steps between checkpoints", low=1)
    eval_every: int = _setting(1000, "steps between measurements of held-out tau", low=1)
    eval_samples: int = _setting(64, "conversations held out, at most a tenth of the data")
    eval_prompts: int = _setting(8, "held-out prompts that the eval stage decodes")
    eval_tokens: int = _setting(256, "tokens decoded for each", low=2)

    given: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if not self.model:
            raise UsageError("no target is set. Add model=NAME, a hub name or a folder, or see --help.")
        if not self.data and self.stages != ("export",):
            raise UsageError("no data is set. Add data=FILE, a file of conversations or prompts.")
        if self.sliding_layers > self.layers:
            raise UsageError(f"sliding_layers={self.sliding_layers} exceeds layers={self.layers}. Lower it.")
        if self.sliding_layers and self.sliding_window < self.block_size:
            raise UsageError(f"sliding_window must be at least block_size, which is {self.block_size}.")
        if self.endpoint and not self.endpoint.lower().startswith(("http://", "https://")):
            raise UsageError("endpoint must be a URL such as http://llm.example:8000/v1.")

    @property
    def stages(self) -> tuple[str, ...]:
        """The stages to run, in the pipeline's order."""
        wanted = set(self.stage)
        if "all" in wanted:
            wanted |= set(STAGES) - {"cache"}
        if self.cache and "fit" in wanted:
            wanted.add("cache")
        return tuple(stage for stage in STAGES if stage in wanted)

    @property
    def decay(self) -> float:
        """Gamma: the paper's 4, 5 and 7 for blocks of 8, 10 and 16, and a line through them elsewhere."""
        return self.gamma or min(self.block_size / 2, (self.block_size + 5) / 3)

    def for_cpu(self) -> "Config":
        return replace(self, **{key: value for key, value in CPU_DEFAULTS.items() if key not in self.given})
