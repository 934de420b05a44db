"""Which threads run on which devices, in which precision."""

import os
from dataclasses import dataclass

import torch

from trainer.config import Config
from trainer.errors import UsageError
from trainer.report import say


@dataclass(frozen=True)
class Hardware:
    workers: tuple[torch.device, ...]
    targets: tuple[torch.device, ...]
    dtype: torch.dtype
    fast: bool = False
    fp8: bool = False

    @property
    def main(self) -> torch.device:
        """Where the optimiser lives."""
        return self.workers[0]

    def __str__(self) -> str:
        precision = "fp8" if self.fp8 else str(self.dtype).removeprefix("torch.")
        return (
            f"workers on {', '.join(map(str, self.workers))}; target on {', '.join(map(str, self.targets))}; "
            f"{precision}; {'flex attention and CUDA graphs' if self.fast else 'SDPA'}"
        )


def choose_hardware(config: Config) -> Hardware:
    gpus = _visible_gpus(config)
    capability = min((torch.cuda.get_device_capability(gpu) for gpu in gpus), default=(0, 0))
    has_bf16 = capability >= (8, 0)
    precision = config.precision if config.precision != "auto" else "bf16" if has_bf16 else "fp32"
    fast = config.compile and has_bf16 and precision != "fp32"
    if precision == "fp8" and not (fast and capability >= (8, 9)):
        raise UsageError(
            "precision=fp8 needs compile=true and an Ada, Hopper or later GPU. Use precision=auto."
        )
    if config.target_gpus and config.target_gpus >= len(gpus):
        raise UsageError(
            f"target_gpus={config.target_gpus} leaves the workers none of the {len(gpus)} GPUs. Lower it."
        )
    devices = gpus[: len(gpus) - config.target_gpus] or [torch.device("cpu")]
    workers = tuple(devices[n % len(devices)] for n in range(config.workers or len(devices)))
    # GPUs that no worker takes go to the target.
    targets = tuple(gpu for gpu in gpus if gpu not in workers) or tuple(devices)
    dtype = torch.float32 if precision == "fp32" else torch.bfloat16
    return Hardware(workers, targets, dtype, fast, fp8=precision == "fp8")


def _visible_gpus(config: Config) -> list[torch.device]:
    if config.device == "cpu":
        return []
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    problem = f"torch {torch.__version__} sees no GPU"
    if not count and config.device == "cuda":
        raise UsageError(f"device=cuda, but {problem}. Check the driver and the build, or use device=cpu.")
    if not count and os.environ.get("CUDA_VISIBLE_DEVICES"):
        say(f"warning: CUDA_VISIBLE_DEVICES is set, but {problem}. Running on the CPU.")
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if 0 < count < processes:
        raise UsageError(f"{processes} processes cannot share {count} GPUs. Use --nproc-per-node 1.")
    return [torch.device("cuda", n) for n in range(int(os.environ.get("LOCAL_RANK", 0)), count, processes)]
