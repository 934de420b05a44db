"""Each dimension at its usual size and at ten times that. Commands and links run under a memory cap.

python -m benchmarks.scale [fleet history launches project log]
"""

import contextlib
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.bench import Bench, bench, header, row
from benchmarks.sweeps import add_history
from tests.lab import Lab

CAP_MEGABYTES = 300


def cap() -> None:
    # Threads' stacks count towards this limit, whether they are used or not.
    resource.setrlimit(resource.RLIMIT_STACK, (512 << 10, 512 << 10))
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_MEGABYTES << 20, CAP_MEGABYTES << 20))


def measure(rig: Bench, size: str, *words: str, label: str = "", copies: int = 1) -> None:
    started, null, peak = time.perf_counter(), subprocess.DEVNULL, 0
    for process in [rig.person.start(*words, stdout=null, preexec_fn=cap) for _ in range(copies)]:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{words} failed: {said}")
        peak = max(peak, usage.ru_maxrss)
    shown = " ".join(words[: words.index("--") if "--" in words else None])
    row(size, f"`{shown}`{label}", f"{time.perf_counter() - started:.2f}", peak / 1000)


def fleet(rig: Bench, scale: int) -> None:
    nodes, size = 2 * scale, f"{2 * scale} nodes, {10 * scale} targets"
    with contextlib.ExitStack() as labs:
        for number in range(nodes):
            folder = Path(rig.person.folder, f"node-{number}")
            folder.mkdir()
            lab = labs.enter_context(Lab(folder, pct_delay=0.5, name=f"n{number}"))
            lab.relay.set_delay(0.02)
            rig.person.inventory["nodes"][lab.name] = lab.node_entry()
            for target in range(5):
                rig.person.configure(
                    f"n{number}-{target}", node=lab.name, vmid=200 + target % 2, runs_dir=f"/runs{target}"
                )
        rig.person.inventory["default"] = "n0-0"
        for name in ("a", "b", "machine"):
            del rig.person.inventory["targets"][name]
        rig.person.save_inventory()
        measure(rig, size, "targets", label=", first contact")
        measure(rig, size, "targets")
        measure(rig, size, "ps")
        lab.relay.silence()
        measure(rig, size, "ps", label=", one node silent")


def history(rig: Bench, scale: int) -> None:
    rig.person.sh("true")
    time.sleep(2)
    add_history(rig, 1000 * scale)
    for words in (["ps"], ["show", "old-0"], ["run", "--", "true"], ["ps", "--all"]):
        measure(rig, f"{1000 * scale:,} finished runs", *words)


def launches(rig: Bench, scale: int) -> None:
    rig.make_project(500)
    rig.person.sh("true")
    measure(
        rig, f"{5 * scale} launches at once", "run", "--", "sh", "-c", "echo >> /tmp/starts", copies=5 * scale
    )
    assert rig.lab.container_path(200, "/tmp/starts").stat().st_size == 5 * scale


def project(rig: Bench, scale: int) -> None:
    rig.make_project(10_000 * scale, file_bytes=2000)
    measure(rig, f"{10_000 * scale:,} files", "run", "--", "true", label=", the first")
    time.sleep(2 * scale)
    rig.edit()
    measure(rig, f"{10_000 * scale:,} files", "run", "--", "true", label=", after an edit")


def log(rig: Bench, scale: int) -> None:
    script = f"yes 'step 100 loss=2.345 lr=0.0003' | head -c {scale * 5 * 10**8}; python3 -c '1 / 0'"
    rig.person("wait", rig.person.submit(script), status=1)
    for words in (["logs", "--tail", "10"], ["logs", "--grep", "Error"], ["why"], ["logs"]):
        measure(rig, f"{scale / 2:g} GB log", *words)


def main() -> None:
    dimensions: dict[str, Callable[[Bench, int], None]] = {
        f.__name__: f for f in (fleet, history, launches, project, log)
    }
    header("Size", "Command", "Seconds", "Command's peak MB")
    for name in sys.argv[1:] or dimensions:
        for scale in (1, 10):
            with bench(round_trip_ms=20) as rig:
                dimensions[name](rig, scale)


if __name__ == "__main__":
    main()
