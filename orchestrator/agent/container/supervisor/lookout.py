"""Notices what makes a live run worthless: dead threads, a NaN loss, a stall, a full disk."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

from orchestrator.agent import nvidia
from orchestrator.agent.container import metrics, resources
from orchestrator.agent.container.folder import RunFolder
from orchestrator.agent.container.lines import read_at
from orchestrator.agent.container.supervisor.divergence import Divergence
from orchestrator.agent.container.supervisor.tree import Tree
from orchestrator.diagnosis.live import LiveScanner
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.files import size_of
from orchestrator.protocol.records import AlertKind, Order
from orchestrator.protocol.units import format_duration, format_size

Notice = tuple[AlertKind, str]
_BUSY_CPU_SHARE = 0.05
_BUSY_GPU_PERCENT = 5
_CHUNK_BYTES = 1 << 20


class Lookout:
    def __init__(self, folder: RunFolder, order: Order, tree: Tree, log_start: int) -> None:
        self.stalled = False
        self._folder = folder
        self._order = order
        self._tree = tree
        self._scanner = LiveScanner()
        self._log_offset = log_start
        self._losses = [
            Divergence(folder.log, metrics.printed_rows, log_start),
            Divergence(folder.metrics, metrics.json_rows, size_of(folder.metrics) if log_start else 0),
        ]
        self._sizes = (0, 0)
        self._active = time.monotonic()
        self._cpu_sample: tuple[float, float] | None = None
        self.interval = min(2.0, order["job"]["stall_after"] / 4)

    def _scan(self, data: bytes) -> Iterator[Notice]:
        if line := self._scanner.feed(data):
            yield "thread-died", line

    def read_log(self, *, final: bool = False) -> Iterator[Notice]:
        while data := read_at(self._folder.log, self._log_offset, _CHUNK_BYTES):
            self._log_offset += len(data)
            yield from self._scan(data)
        if final:
            yield from self._scan(b"\n")

    def read_metrics(self, *, final: bool = False) -> Iterator[Notice]:
        for source in self._losses:
            if detail := source.check(final=final):
                yield "nan-loss", detail

    def patrol(self) -> Iterator[Notice]:
        yield from self.read_metrics()
        free, low = resources.disk(self._folder.path)
        if low:
            yield "disk-low", f"Only {format_size(free)} is free in {self._folder.runs_dir}."
        now, stall_after = time.monotonic(), self._order["job"]["stall_after"]
        sizes = (size_of(self._folder.log), size_of(self._folder.metrics))
        if sizes != self._sizes:
            self._sizes, self._active, self._cpu_sample = sizes, now, None
        elif self._is_computing(now, stall_after / 10):
            self._active = now
        self.stalled = now - self._active >= stall_after
        if self.stalled:
            yield "stalled", f"No output, no metrics and idle processors for {format_duration(stall_after)}."

    def _is_computing(self, now: float, period: float) -> bool:
        if self._cpu_sample and now - self._cpu_sample[0] < period:
            return False
        used = self._tree.cpu_seconds()
        if used is None:
            return True
        earlier, self._cpu_sample = self._cpu_sample, (now, used)
        if earlier is None:
            return False
        if abs(used - earlier[1]) > _BUSY_CPU_SHARE * (now - earlier[0]):
            return True
        ours = self._order["placement"]["gpus"]
        with contextlib.suppress(OrchestratorError):
            loads = [
                gpu["utilization"] or 0 for gpu in (nvidia.gpus() if ours else []) if gpu["uuid"] in ours
            ]
            return max(loads, default=0) > _BUSY_GPU_PERCENT
        return False
