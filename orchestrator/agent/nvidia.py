"""What `nvidia-smi` says, on the node or in a container."""

from __future__ import annotations

import shutil
import subprocess
from typing import NamedTuple

from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.records import Gpu

# An idle card shows a few MiB, and the smallest CUDA context more than this.
IDLE_MEMORY_MIB = 128
_TIMEOUT_SECONDS = 20


class GpuProcess(NamedTuple):
    gpu: str
    pid: int
    name: str


def _query(what: str, fields: list[str]) -> list[list[str]]:
    """A row for each line. Only the last field may hold commas."""
    if not shutil.which("nvidia-smi"):
        return []
    argv = ["nvidia-smi", f"--query-{what}={','.join(fields)}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(
            argv, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise OrchestratorError(f"nvidia-smi gave no answer in {_TIMEOUT_SECONDS} s") from None
    if done.returncode:
        said = (done.stdout + done.stderr).strip().partition("\n")[0]
        raise OrchestratorError(f"nvidia-smi failed: {said[:300]}")
    rows = [line.split(", ", len(fields) - 1) for line in done.stdout.splitlines()]
    return [row for row in rows if len(row) == len(fields)]


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:  # "[N/A]"
        return None


def _displays() -> set[str]:
    try:
        return {uuid for uuid, active in _query("gpu", ["uuid", "display_active"]) if active == "Enabled"}
    except OrchestratorError:
        return set()


def gpus() -> list[Gpu]:
    fields = ["index", "uuid", "memory.total", "memory.used", "utilization.gpu", "driver_version", "name"]
    found = [
        Gpu(
            index=int(index),
            uuid=uuid,
            name=name,
            memory_total=_number(total),
            memory_used=_number(used),
            utilization=_number(load),
            driver=driver,
            display=False,
        )
        for index, uuid, total, used, load, driver, name in _query("gpu", fields)
    ]
    doubtful = [gpu for gpu in found if IDLE_MEMORY_MIB < (gpu["memory_used"] or 0) <= _desktop_share(gpu)]
    displays = _displays() if doubtful else set()
    for gpu in doubtful:
        gpu["display"] = gpu["uuid"] in displays
    return found


def _desktop_share(gpu: Gpu) -> float:
    return min(3072, (gpu["memory_total"] or 0) / 4)


def memory_in_use(gpu: Gpu) -> bool:
    """Whether something other than a desktop holds memory. A container cannot see others' processes."""
    return (gpu["memory_used"] or 0) > IDLE_MEMORY_MIB and not gpu["display"]


def processes() -> list[GpuProcess]:
    rows = _query("compute-apps", ["gpu_uuid", "pid", "process_name"])
    return [GpuProcess(gpu, int(pid), name) for gpu, pid, name in rows if pid.isdigit()]
