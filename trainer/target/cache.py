"""Hidden states on disk: a row for each token of the corpus, in its order."""

import json
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from trainer.data.corpus import Corpus, Document
from trainer.errors import TrainerError
from trainer.files import write_json
from trainer.model.shape import Shape
from trainer.report import Progress

VERSION = 1
_SPARE_BYTES = 1 << 28


class Cache:
    def __init__(self, folder: Path, corpus: Corpus, model: str, shape: Shape, dtype: torch.dtype) -> None:
        self._summary, self._states = folder / "cache.json", folder / "states.bin"
        self._corpus, self._dtype = corpus, dtype
        self._width = len(shape.taps) * shape.hidden
        self._row_bytes = self._width * dtype.itemsize
        self._reserved = _SPARE_BYTES + 2 * 12 * shape.parameters  # a checkpoint and its successor
        self._key = [VERSION, corpus.digest, model, list(shape.taps), str(dtype)]
        self.size = corpus.tokens * self._row_bytes

    @property
    def documents(self) -> int:
        """How many documents' states are stored."""
        if not (self._summary.exists() and self._states.exists()):
            return 0
        summary = json.loads(self._summary.read_text())
        intact = summary["key"] == self._key and self._states.stat().st_size >= summary["bytes"]
        return int(summary["documents"]) if intact else 0

    @property
    def complete(self) -> bool:
        return self.documents == self._corpus.documents

    def require_space(self) -> None:
        self._states.parent.mkdir(exist_ok=True)
        free = shutil.disk_usage(self._states.parent).free
        free += self._states.stat().st_size if self._states.exists() else 0
        if self.size + self._reserved > free:
            raise TrainerError(
                f"the cache needs {self.size / 1e9:,.1f} GB and checkpoints {self._reserved / 1e9:,.1f} GB, "
                f"but {self._states.parent} has {free / 1e9:,.1f} GB. "
                "Free some, set another output=, or use cache=false."
            )

    def fill(self, batches: Iterable[Sequence[Tensor]]) -> None:
        """Append the states of the documents that are not stored yet."""
        done, progress = self.documents, Progress("conversations cached")
        if not done:
            self._summary.unlink(missing_ok=True)
        with self._states.open("ab") as file:
            file.truncate(self._corpus[done].offset * self._row_bytes)
            for batch in batches:
                file.writelines(states.cpu().view(torch.uint8).numpy().data for states in batch)
                file.flush()
                os.fsync(file.fileno())
                done += len(batch)
                size = os.fstat(file.fileno()).st_size
                write_json(self._summary, {"key": self._key, "documents": done, "bytes": size})
                progress.update(done)

    def read(self, device: torch.device, documents: Sequence[Document]) -> list[Tensor]:
        found = []
        with self._states.open("rb") as file:
            for document in documents:
                states = torch.empty(
                    len(document), self._width, dtype=self._dtype, pin_memory=device.type == "cuda"
                )
                file.seek(document.offset * self._row_bytes)
                if file.readinto(states.view(torch.uint8).numpy().data) != states.nbytes:
                    raise TrainerError(f"{self._states} was cut short. Run stage=cache again.")
                found.append(states.to(device, non_blocking=True))
        return found
