"""Starts the shipped trainer as its users do, and reads its metrics."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Run:
    metrics: list[dict[str, float]]
    first_step_seconds: float
    log: str

    def values(self, name: str) -> list[float]:
        return [line[name] for line in self.metrics if name in line]


def train(folder: Path, *settings: str, environment: dict[str, str] | None = None) -> Run:
    folder.mkdir(parents=True, exist_ok=True)
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    variables = (
        os.environ | {"ORCHESTRATOR_METRICS": "metrics.jsonl", "PYTHONPATH": path} | (environment or {})
    )
    started, first_step, lines = time.perf_counter(), float("nan"), []
    command = [sys.executable, "-m", "trainer", *settings]
    with subprocess.Popen(
        command, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or ():
            lines.append(line)
            print(f"[{folder.name} {time.perf_counter() - started:5.1f} s] {line}", end="", file=sys.stderr)
            if line.startswith("step 1  loss"):
                first_step = time.perf_counter() - started
    if process.returncode:
        raise RuntimeError(f"{folder.name} exited with {process.returncode}")
    metrics = folder / "metrics.jsonl"
    parsed = [json.loads(line) for line in metrics.read_text().splitlines()] if metrics.exists() else []
    return Run(parsed, first_step, "".join(lines))
