"""Time and memory to diagnose a large log, and the speed of the live scanner.

    python benchmarks/diagnosis.py [--megabytes 1000]

Each log is written to a temporary file, and diagnosed in a fresh process. Exits 1 if a diagnosis is wrong or
over budget: 5 s and 100 MB.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from orchestrator.diagnosis.live import LiveScanner

BUDGET_SECONDS = 5
BUDGET_MEGABYTES = 100
DIAGNOSE = """
import re, sys
from orchestrator.diagnosis.analysis import diagnose
kind = diagnose(open(sys.argv[1], "rb")).kind
print(kind, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
CAUSE = b"""
[rank1]: Traceback (most recent call last):
[rank1]:   File "/srv/job/train.py", line 40, in <module>
[rank1]:     main()
[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB
"""
FILLERS: dict[str, Callable[[int, float], str]] = {
    "steps": lambda n, x: (
        f"2026-03-01 10:00:{n % 60:02} | INFO | Trainer | step {n} loss={x:.4f} lr={x:.2e}\n"
    ),
    "short lines": lambda n, x: f"{n}\n",
    "progress bars": lambda n, x: f"\rEpoch 1: {n % 100}%|████▌     | {n}/99999 [01:02<03:04, {x:.2f}it/s]",
    "warnings": lambda n, x: (
        f"net.py:9: UserWarning: ConnectionError: retry {n} failed after {x:.2f} s\n  warn(\n"
    ),
    "handled errors": lambda n, x: (
        f"WARNING cannot read row {n}\nTraceback (most recent call last):\n"
        '  File "data.py", line 7, in fetch\n'
        f"    decode(path)\nOSError: image {n} is truncated\nstep {n} loss {x:.3f}\n"
    ),
}


def megabyte_of(filler: Callable[[int, float], str]) -> bytes:
    numbers = random.Random(0)
    data = bytearray()
    while len(data) < 10**6:
        data += filler(numbers.randrange(10**5), numbers.random()).encode()
    return bytes(data)


def measure_diagnosis(block: bytes, megabytes: int, place: float) -> tuple[str, float, float]:
    """The kind found, seconds and peak megabytes, with the cause `place` of the way through."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "job.log"
        before = round(megabytes * place)
        with path.open("wb") as log:
            log.writelines([*[block] * before, CAUSE, *[block] * (megabytes - before)])
        start = time.perf_counter()
        kind, kilobytes = subprocess.check_output([sys.executable, "-c", DIAGNOSE, path], text=True).split()
        return kind, time.perf_counter() - start, int(kilobytes) / 1000


def measure_scanner(block: bytes) -> float:
    """Megabytes a second, fed as a pipe would."""
    chunks = [block[start : start + 65536] for start in range(0, len(block), 65536)] * 200
    scanner = LiveScanner()
    start = time.perf_counter()
    for chunk in chunks:
        scanner.feed(chunk)
    return 200 / (time.perf_counter() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    megabytes = parser.parse_args().megabytes
    failures = 0
    for name, filler in FILLERS.items():
        block = megabyte_of(filler)
        print(f"{name}: live scanner {measure_scanner(block):.0f} MB/s")
        for where, place in (("start", 0.0), ("middle", 0.5), ("end", 1.0)):
            kind, seconds, peak = measure_diagnosis(block, megabytes, place)
            passed = kind == "cuda-oom" and seconds < BUDGET_SECONDS and peak < BUDGET_MEGABYTES
            failures += not passed
            print(
                f"  cause at {where:6} {seconds:5.2f} s {peak:4.0f} MB  {kind}{'' if passed else '  FAILED'}"
            )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
