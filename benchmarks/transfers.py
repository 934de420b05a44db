"""`push`, `pull` and a first deploy, beside tar over OpenSSH through `pct exec`.

    python -m benchmarks.transfers [--megabytes 2000] [--files 10000] [--repeats 3] [--round-trips 0 40]

Needs the lab. Both sides start with an open connection and take turns; times are medians. The peer uses
AES-GCM and large tar records, and for source files the best of no compression, gzip and zstd. Our copies
are checked. Exits 1 if a target is missed.
"""

import argparse
import contextlib
import filecmp
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from tests.lab import Lab
from tests.researcher import Researcher, lab_inventory

PCT_START_SECONDS = 0.5
MEMORY_BUDGET_MEGABYTES = 150
TAR = "tar -b 512"
COMPRESSORS = {"plain": "", "gzip": "-I 'gzip -1'", "zstd": "-I 'zstd -1 -T0'"}
STORE = "/root/.local/state/pct-orchestrator/runs/.store"
Step = Callable[[], object]


def timed(prepare: Step, step: Step) -> float:
    prepare()
    os.sync()
    started = time.perf_counter()
    step()
    return time.perf_counter() - started


def peak_megabytes(process: psutil.Process) -> float:
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
    return 0


class Bench:
    def __init__(self, lab: Lab, person: Researcher, ssh: list[str], repeats: int) -> None:
        self.lab, self.person, self.ssh, self.repeats = lab, person, ssh, repeats
        self.command_megabytes = 0.0
        self.missed = False

    def orchestrator(self, *words: object) -> None:
        with self.person.start(*words) as command:
            watched = psutil.Process(command.pid)
            while True:
                self.command_megabytes = max(self.command_megabytes, peak_megabytes(watched))
                with contextlib.suppress(subprocess.TimeoutExpired):
                    complaint = command.communicate(timeout=0.2)[1]
                    break
        if command.returncode:
            sys.exit(complaint)

    def inside(self, script: str) -> str:
        return shlex.join([*self.ssh, f"pct exec 200 -- sh -c {shlex.quote(script)}"])

    def shell(self, script: str) -> Step:
        return lambda: subprocess.run(["bash", "-o", "pipefail", "-c", script], check=True)

    def race(
        self, title: str, target: float, prepare: Step, ours: Step, peers: list[Step], check: Step
    ) -> float:
        """Returns the peer's time."""
        times: list[list[float]] = [[] for _ in range(len(peers) + 1)]
        for _ in range(self.repeats):
            for step, taken in zip([*peers, ours], times, strict=True):
                taken.append(timed(prepare, step))
            filecmp.clear_cache()
            if not check():
                sys.exit(f"{title}: the copy is wrong")
        *theirs, mine = map(statistics.median, times)
        self.report(title, mine, min(theirs), target)
        if len(theirs) > 1:
            print("    tar:", ", ".join(f"{n} {t:.2f} s" for n, t in zip(COMPRESSORS, theirs, strict=True)))
        return min(theirs)

    def report(self, title: str, ours: float, peer: float, target: float) -> None:
        self.missed |= peer / ours < target
        verdict = "met" if peer / ours >= target else "MISSED"
        figures = f"{ours:6.2f} s  tar {peer:6.2f} s  {peer / ours:5.2f}x"
        print(
            f"  {title:<14}{figures}  target {target:g}x {verdict}  load {os.getloadavg()[0]:.1f}", flush=True
        )

    def large_file(self, source: Path, work: str) -> None:
        there, here = self.lab.container_path(200, f"{work}/out"), self.person.folder / "pulled"

        def is_copied(folder: Path) -> Step:
            return lambda: filecmp.cmp(source, folder / source.name, shallow=False)

        upload = f"{TAR} -C {source.parent} -c {source.name} | {self.inside(f'{TAR} -C {work}/out -x')}"
        self.race(
            "push",
            1,
            lambda: emptied(there),
            lambda: self.orchestrator("push", source, f"{work}/out/"),
            [self.shell(upload)],
            is_copied(there),
        )
        download = self.shell(f"{self.inside(f'{TAR} -C {work} -c out')} | {TAR} -C {here} -x")

        def pull() -> None:
            self.orchestrator("pull", "-o", here)

        peer = self.race("pull", 1, lambda: emptied(here), pull, [download], is_copied(here / "out"))
        again = [timed(lambda: (there / "log").write_text(str(time.time())), pull) for _ in range(3)]
        if (here / "out/log").read_text() != (there / "log").read_text():
            sys.exit("pull again: the copy is wrong")
        self.report("pull again", statistics.median(again), peer, 10)
        emptied(here)
        emptied(there)

    def first_deploy(self, files: int) -> None:
        tree = self.lab.container_path(200, "/root/tree")

        def forget() -> None:
            emptied(tree)
            emptied(self.lab.container_path(200, STORE))
            for memory in self.person.home.glob("cache/project-*"):
                memory.unlink()

        def is_whole() -> bool:
            again = self.person.json("deploy", "--dry-run")
            return (again["files"], again["files_sent"]) == (files, 0)

        peers = [
            self.shell(
                f"{TAR} {packer} -C {self.person.project} --exclude=.git -c . | "
                + self.inside(f"{TAR} {packer} -C /root/tree -x")
            )
            for packer in COMPRESSORS.values()
        ]
        self.race("first deploy", 1.5, forget, lambda: self.orchestrator("deploy"), peers, is_whole)

    def memory(self) -> None:
        link = [p for p in psutil.process_iter() if self.is_link(p)]
        agents = [p for p in self.lab.processes() if p.name() == "python3"]
        laptop = self.command_megabytes + sum(map(peak_megabytes, link))
        agent = max(map(peak_megabytes, agents))
        self.missed |= (over := max(laptop, agent) >= MEMORY_BUDGET_MEGABYTES)
        print(
            f"Peak memory of push and pull: command and link together {laptop:.0f} MB, largest agent "
            f"{agent:.0f} MB; target {MEMORY_BUDGET_MEGABYTES} MB {'MISSED' if over else 'met'}"
        )

    def is_link(self, process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error):
            if "orchestrator.transport.link" in " ".join(process.cmdline()):
                return any(c.raddr and c.raddr.port == self.lab.port for c in process.net_connections())
        return False


def emptied(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)


def copy_sources(project: Path, count: int) -> int:
    """Real code: the first Python files of this environment's packages. Returns their bytes."""
    sources = sorted(Path(sys.prefix).glob("lib/*/site-packages/**/*.py"))
    chosen = [path for path in sources if path.stat().st_size and b"PRIVATE KEY" not in path.read_bytes()][
        :count
    ]
    if len(chosen) < count:
        sys.exit(f"This environment has only {len(chosen)} Python files. Install the `trainer` extra.")
    for path in chosen:
        copy = project / str(path).partition("site-packages/")[2]
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    return sum(path.stat().st_size for path in chosen)


@contextlib.contextmanager
def open_connection(lab: Lab, socket: Path) -> Iterator[list[str]]:
    *options, host = lab.ssh_argv()
    ssh = [*options, "-S", str(socket), "-c", "aes128-gcm@openssh.com"]
    subprocess.run([*ssh, "-MNf", host], check=True)
    try:
        yield [*ssh, host]
    finally:
        subprocess.run([*ssh, "-qO", "exit", host], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=2000, help="0 leaves out push and pull")
    parser.add_argument("--files", type=int, default=10_000, help="0 leaves out the deploy")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--round-trips", type=int, nargs="+", default=[0, 40], metavar="MS")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "lab").mkdir()
        lab = stack.enter_context(Lab(folder / "lab", pct_delay=PCT_START_SECONDS))
        person = Researcher(folder / "laptop", lab_inventory(lab))
        stack.callback(person.leave)
        bench = Bench(lab, person, stack.enter_context(open_connection(lab, folder / "ssh")), options.repeats)
        work = person.sh("pwd").stdout.strip()

        def at_each_round_trip(what: str, measure: Step) -> None:
            for milliseconds in options.round_trips:
                print(f"{what}, round trip {milliseconds} ms")
                lab.relay.set_delay(milliseconds / 1000)
                measure()

        if options.megabytes:
            with open(source := folder / "model.bin", "wb") as file:
                file.writelines(os.urandom(10**6) for _ in range(options.megabytes))
            at_each_round_trip(f"One file of {options.megabytes} MB", lambda: bench.large_file(source, work))
            bench.memory()
        if options.files:
            size = copy_sources(person.project, options.files)
            at_each_round_trip(
                f"{options.files:,} source files, {size / 1e6:.0f} MB",
                lambda: bench.first_deploy(options.files),
            )
    sys.exit(bench.missed)


if __name__ == "__main__":
    main()
