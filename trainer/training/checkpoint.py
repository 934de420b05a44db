"""The checkpoint: one safetensors file, replaced atomically by a background thread.

Version 1 holds `weights.NAME`, `first_moment.NAME` and `second_moment.NAME` in fp32 for each exported
NAME, and as metadata `version`, `step`, `shape` and `recipe`.
"""

import json
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from trainer.errors import TrainerError, UsageError, first_line
from trainer.files import replacing
from trainer.model.shape import Shape
from trainer.training.optimizer import State

VERSION = 1


class Checkpoint:
    """A checkpoint on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            raise UsageError(f"there is no {path}. Run stage=fit first, or set output= to a trained run's.")
        with self._opened() as file:
            facts = file.metadata()
            if int(facts["version"]) > VERSION:
                raise UsageError(f"{path} is of version {facts['version']}. Upgrade the trainer to read it.")
            self.step = int(facts["step"])
            self.recipe: dict[str, Any] = json.loads(facts["recipe"])
            sizes = json.loads(facts["shape"])
            self.shape = Shape(**{**sizes, "taps": tuple(sizes["taps"])})

    def read(self, buffer: str, flat: torch.Tensor) -> torch.Tensor:
        with self._opened() as file:
            for name, view in self.shape.named(flat).items():
                view.copy_(file.get_tensor(f"{buffer}.{name}"))
        return flat

    def served_weights(self) -> torch.Tensor:
        """The weights as they are exported: rounded to bf16."""
        return self.read("weights", torch.empty(self.shape.parameters, dtype=torch.bfloat16))

    def restore(self, state: State) -> None:
        for buffer, flat in state.buffers.items():
            self.read(buffer, flat)
        state.step = self.step

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with safe_open(self.path, "pt") as file:
                yield file
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise UsageError(
                f"{self.path} is damaged or is no checkpoint ({first_line(error)}). "
                "Restore it from a copy, or move it away to train from the start."
            ) from None


class Saver:
    def __init__(self, path: Path, shape: Shape, recipe: dict[str, object]) -> None:
        self._path, self._shape = path, shape
        self._facts = {
            "version": str(VERSION),
            "shape": json.dumps(asdict(shape)),
            "recipe": json.dumps(recipe),
        }
        self._executor = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None

    def save(self, state: State) -> None:
        """Copy the state now and write it while training goes on."""
        self.wait()
        tensors = {
            f"{buffer}.{name}": view.to("cpu", copy=True)
            for buffer, flat in state.buffers.items()
            for name, view in self._shape.named(flat).items()
        }
        self._writing = self._executor.submit(self._write, tensors, state.step)

    def check(self) -> None:
        """Raise the error of a write that has failed."""
        if self._writing and self._writing.done():
            self.wait()

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def close(self) -> None:
        self._executor.shutdown()
        self.wait()

    def _write(self, tensors: dict[str, torch.Tensor], step: int) -> None:
        try:
            with replacing(self._path) as temporary:
                save_file(tensors, temporary, {**self._facts, "step": str(step)})
        except (OSError, SafetensorError) as error:
            raise TrainerError(
                f"cannot write {self._path}: {first_line(error)}. Any earlier checkpoint is intact: "
                "make room, then run the same command to continue."
            ) from None
