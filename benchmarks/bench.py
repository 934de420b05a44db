"""What the benchmarks share: a lab, a researcher, the peers' open SSH connection, and a stopwatch."""

import contextlib
import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from orchestrator import Client
from tests.lab import Lab, missing_requirements
from tests.researcher import ORCHESTRATOR, Researcher, lab_inventory

Step = Callable[[], object]


def nothing() -> None:
    pass


def medians(contenders: Mapping[str, Step], repeats: int, prepare: Step = nothing) -> dict[str, float]:
    """In milliseconds. The contenders take turns, so that a noisy moment hits them alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, step in contenders.items():
            prepare()
            started = time.perf_counter()
            step()
            times[name].append((time.perf_counter() - started) * 1000)
    return {name: statistics.median(taken) for name, taken in times.items()}


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )


def header(*titles: str) -> None:
    print(f"\nLoad average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.\n")
    row(*titles)
    row(*["---"] * len(titles))


def verdict(ratio: float, target: float) -> str:
    return f"{ratio:.2f}x" + ("" if ratio >= target else f", **missed** {target:g}x")


class Bench:
    def __init__(self, lab: Lab, person: Researcher) -> None:
        self.lab, self.person = lab, person
        *options, self.destination = lab.ssh_argv()
        self.plain_options = [*options[1:], "-oCiphers=aes128-gcm@openssh.com"]
        self.options = [
            *self.plain_options,
            f"-oControlPath={person.folder}/master",
            "-oControlMaster=auto",
            "-oControlPersist=600",
        ]
        self.shell(self.ssh("true"))()

    def ssh(self, command: str, *, cold: bool = False) -> str:
        return shlex.join(["ssh", *(self.plain_options if cold else self.options), self.destination, command])

    def inside(self, script: str, *, cold: bool = False) -> str:
        return self.ssh(f"pct exec 200 -- sh -c {shlex.quote(script)}", cold=cold)

    def _step(self, argv: list[str], expect: str) -> Step:
        def step() -> None:
            done = subprocess.run(
                argv,
                cwd=self.person.project,
                env=self.person.env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
            if done.returncode or (expect and expect.encode() not in done.stdout + done.stderr):
                sys.exit(f"{argv} exited {done.returncode}: {done.stdout[-500:]!r} {done.stderr[-500:]!r}")

        return step

    def shell(self, script: str, expect: str = "") -> Step:
        return self._step(["sh", "-c", script], expect)

    def cli(self, *words: object, expect: str = "") -> Step:
        return self._step([ORCHESTRATOR, *map(str, words)], expect)

    def client(self) -> Client:
        os.environ.update(self.person.env)
        return Client(cwd=self.person.project)

    def make_project(self, files: int, file_bytes: int = 20_000) -> None:
        """Committed files of uneven sizes, twenty to a folder. The peers get a copy in the container."""
        dice = random.Random(files)
        text = Path(statistics.__file__).read_bytes() * 8
        for number in range(files - 1):
            path = self.person.project / f"pkg{number // 400}/sub{number // 20 % 20}/module{number}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(
                b"# %d\n" % number + text[dice.randrange(1000) :][: int(dice.expovariate(1 / file_bytes))]
            )
        self.edit()
        self.person.git("add", ".")
        self.person.git("commit", "-qm", "start")
        self.shell(
            f"tar -c --exclude=.git . | {self.inside('mkdir -p /root/code && tar -x -C /root/code')}"
        )()
        time.sleep(2.5)  # neither git nor we trust the times of files this fresh
        self.person.git("status")

    def edit(self) -> None:
        self.person.write("job.py", f"print('step 1 loss={random.random()}')\n")


@contextlib.contextmanager
def bench(pct_seconds: float = 0.5, round_trip_ms: float = 0, gpus: int = 0) -> Iterator[Bench]:
    if missing := missing_requirements():
        sys.exit(missing)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "lab").mkdir()
        with Lab(Path(folder, "lab"), pct_delay=pct_seconds, gpus=gpus) as lab:
            lab.relay.set_delay(round_trip_ms / 1000)
            person = Researcher(Path(folder, "laptop"), lab_inventory(lab))
            try:
                yield Bench(lab, person)
            finally:
                person.leave()
