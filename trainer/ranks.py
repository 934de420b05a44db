"""The other processes of a torchrun job. Only the main thread calls these; alone, they do nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from trainer.files import replacing

T = TypeVar("T")
_CHUNK_BYTES = 16 << 20


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    gpu_group: Any = None

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def add_up(self, tensor: torch.Tensor) -> None:
        if self.count > 1:
            dist.all_reduce(tensor, group=self.gpu_group if tensor.is_cuda else None)

    def copy_from_leader(self, tensor: torch.Tensor) -> None:
        if self.count > 1:
            dist.broadcast(tensor, 0, group=self.gpu_group if tensor.is_cuda else None)

    def leaders(self, value: T) -> T:
        """The value that rank 0 passed."""
        box = [value]
        if self.count > 1:
            dist.broadcast_object_list(box, 0)
        return box[0]

    def fetch(self, path: Path) -> None:
        """Give every rank the leader's file: containers share no disk."""
        if self.count == 1:
            return
        if self.leads:
            with path.open("rb") as source:
                while self.leaders(source.read(_CHUNK_BYTES)):
                    pass
            return
        with replacing(path) as temporary, temporary.open("wb") as copy:
            while chunk := self.leaders(b""):
                copy.write(chunk)


@contextmanager
def join_ranks(device: torch.device) -> Iterator[Ranks]:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks()
        return
    # The others wait here while the leader generates answers. A dead peer still breaks the connection.
    dist.init_process_group("gloo", timeout=timedelta(days=14))
    gpu_group = (
        dist.new_group(backend="nccl", timeout=timedelta(minutes=30)) if device.type == "cuda" else None
    )
    yield Ranks(dist.get_rank(), dist.get_world_size(), gpu_group)
    dist.barrier()
    dist.destroy_process_group()
