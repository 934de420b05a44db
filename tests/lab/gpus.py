"""Imaginary GPUs, written as the two tables from which the nvidia-smi stand-in picks its columns."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from tests.lab.root_folders import LAB_FOLDER, install_stand_in, remove_stand_in, write_files

MEMORY_MEGABYTES = 81559
GPU_COLUMNS = (
    "index",
    "uuid",
    "name",
    "memory.total [MiB]",
    "memory.used [MiB]",
    "memory.free [MiB]",
    "utilization.gpu [%]",
    "temperature.gpu",
    "power.draw [W]",
    "fan.speed [%]",
    "mig.mode.current",
    "driver_version",
)
APP_COLUMNS = ("gpu_uuid", "pid", "process_name", "used_gpu_memory [MiB]")


@dataclass(frozen=True)
class Stranger:
    gpu_uuid: str
    pid: int
    megabytes: int


def gpu_uuid(node_name: str, index: int) -> str:
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{index}.{node_name}.example')}"


def show_gpus(root: Path, uuids: list[str], strangers: list[Stranger], *, sees_strangers: bool) -> None:
    """Make one machine's nvidia-smi report these cards, numbered from 0."""
    gpus = [GPU_COLUMNS]
    for index, card in enumerate(uuids):
        used = sum(stranger.megabytes for stranger in strangers if stranger.gpu_uuid == card)
        memory = (MEMORY_MEGABYTES, used, MEMORY_MEGABYTES - used)
        gpus.append(
            (index, card, "NVIDIA H100 80GB HBM3", *memory, 0, 43, 127.44, "[N/A]", "Disabled", "580.178.04")
        )
    apps = [APP_COLUMNS]
    if sees_strangers:
        apps += [(stranger.gpu_uuid, stranger.pid, "python3", stranger.megabytes) for stranger in strangers]
    tables = {"gpu.tsv": _table(gpus), "compute-apps.tsv": _table(apps)}
    write_files(root / LAB_FOLDER, tables)
    (install_stand_in if uuids else remove_stand_in)(root, "nvidia-smi")


def _table(rows: list[tuple]) -> str:
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)
