"""The real dashboard on a pseudo-terminal, against the lab: how soon it answers, and what it costs.

As root: python -m benchmarks.dashboard [--log-gb 5] [--soak-minutes 60]
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import select
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from tests.lab import Lab
from tests.researcher import Researcher, lab_inventory

ROWS, COLUMNS = 50, 180
RUNS = 5000
POINTS = 1_000_000
ENTER, ESCAPE, UP, DOWN, PAGE_UP, PAGE_DOWN = "\r", "\x1b[27u", "\x1b[A", "\x1b[B", "\x1b[5~", "\x1b[6~"
LINE = "one of far more lines than anyone could read, from a job whose lines are of ordinary length"
REPORTER = f"""
import math, os
with open(os.environ["ORCHESTRATOR_METRICS"], "a") as file:
    for step in range({POINTS}):
        loss = 1 + math.exp(-step / 2e5) + math.sin(step) / 20
        file.write('{{"step": %d, "loss": %.5f}}\\n' % (step, loss))
"""
CLOCK = "import time\nwhile True: print(f'at {time.time():.4f};'); time.sleep(0.37)"
SEQUENCES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class Terminal:
    def __init__(self, person: Any) -> None:
        self.began = time.perf_counter()
        self.child = person.terminal("dashboard", env={"TERM": "xterm-256color", "COLORTERM": "truecolor"})
        self.child.setwinsize(ROWS, COLUMNS)
        self.process = psutil.Process(self.child.pid)

    def _read(self, seconds: float) -> str:
        ready = select.select([self.child.child_fd], [], [], max(0, seconds))[0]
        return os.read(self.child.child_fd, 1 << 20).decode(errors="replace") if ready else ""

    def expect(self, pattern: str, seconds: float = 120) -> re.Match[str]:
        """Returns as soon as it has been written to the terminal."""
        seen, deadline = "", time.monotonic() + seconds
        while not (found := re.search(pattern, SEQUENCES.sub("", seen))):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{pattern!r} never came after {SEQUENCES.sub('', seen)[-3000:]}")
            seen = seen[-4000:] + self._read(1)
        return found

    def idle(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._read(left)

    def busy_seconds(self) -> float:
        """The main thread's time on a core, which other work on the machine hardly changes."""
        return int(Path(f"/proc/{self.child.pid}/schedstat").read_text().split()[0]) / 1e9

    def press(self, key: str, answer: str) -> tuple[float, float]:
        self.idle(0.25)
        began, busy = time.perf_counter(), self.busy_seconds()
        os.write(self.child.child_fd, key.encode())
        self.expect(answer)
        return time.perf_counter() - began, self.busy_seconds() - busy

    def choose(self, name: str) -> None:
        self.press("/", "Cancel")
        self.press(name + ENTER, rf"/{name}  1/1 ")

    def back(self) -> None:
        self.press(ESCAPE, "3 Sweeps")
        self.press(ESCAPE, r"/5,0\d\d ")

    def megabytes(self) -> float:
        return self.process.memory_info().rss / 1e6


@contextlib.contextmanager
def dashboard(person: Any) -> Iterator[Terminal]:
    terminal = Terminal(person)
    try:
        yield terminal
    finally:
        terminal.child.close(force=True)


def report(what: str, value: float, unit: str, target: float | None, detail: str = "") -> None:
    verdict = "" if target is None else f"{'met' if value <= target else 'MISSED':<7}{target:>5g} {unit:<3}"
    print(f"{what:<46}{value:>8.1f} {unit:<3} {verdict:<17}{detail}", flush=True)


def report_times(what: str, samples: Sequence[tuple[float, float]], target: float | None = 50) -> None:
    waits, work = ([1000 * value for value in column] for column in zip(*samples, strict=True))
    on_core = f", {statistics.median(work):.0f} on a core" if any(work) else ""
    report(what, statistics.median(waits), "ms", target, f"worst {max(waits):.0f} of {len(waits)}{on_core}")


def multiply_records(lab: Any, run_id: str) -> None:
    """Copies of a real run's record, since launching this many takes too long."""
    original = next(lab.node_path("/root").glob(f"**/runs/finished/{run_id}.json"))
    record = json.loads(original.read_text())
    for number in range(RUNS):
        copy = {
            **record,
            "id": f"{number:010x}",
            "name": f"old-{number}",
            "created": record["created"] - number,
        }
        original.with_name(f"{copy['id']}.json").write_text(json.dumps(copy))


def first_paint(person: Any) -> None:
    frames, rows = [], []
    for _ in range(7):
        with dashboard(person) as terminal:
            terminal.expect("3 Sweeps")
            frames.append((time.perf_counter() - terminal.began, terminal.busy_seconds()))
            terminal.expect("succeeded")
            rows.append((time.perf_counter() - terminal.began, terminal.busy_seconds()))
    report_times("First paint", frames, 600)
    report_times("First rows", rows, None)


def many_runs(terminal: Terminal) -> None:
    report_times("5,000 runs: down", [terminal.press(DOWN, rf" {n}/5,0") for n in range(2, 22)])
    report_times("5,000 runs: page down", [terminal.press(PAGE_DOWN, r"\d/5,0") for _ in range(20)])
    report_times(
        "5,000 runs: sort", [terminal.press("o", f"{title}▲") for title in ("RUN", "STATE", "OWNER")]
    )
    for title in ("TARGET▲", "TIME▲", "METRIC▲", "METRIC "):
        terminal.press("o", title)
    terminal.press("/", "Cancel")
    word = "old-4999"
    report_times(
        "5,000 runs: filter", [terminal.press(key, f"/{word[:n]} ") for n, key in enumerate(word, 1)]
    )
    terminal.press(ESCAPE, r"/5,0\d\d ")
    trips = [(terminal.press(ENTER, "6 Details"), terminal.press(ESCAPE, "3 Sweeps")) for _ in range(10)]
    report_times("Open a run", [there for there, _ in trips])
    report_times("Go back", [back for _, back in trips])


def huge_log(terminal: Terminal, gigabytes: float) -> None:
    terminal.choose("huge")
    label = f"{gigabytes:g} GB log"
    report_times(
        f"{label}: open, until its last line", [terminal.press(ENTER, "the last line +\\s+end")], None
    )
    report_times(f"{label}: page up", [terminal.press(PAGE_UP, "ordinary length") for _ in range(30)])
    report_times(f"{label}: to the first line", [terminal.press("g", "the first line")], None)
    terminal.back()


def many_points(terminal: Terminal) -> None:
    terminal.choose("points")
    report_times("1,000,000 points: open, until all are drawn", [terminal.press("m", "1,000,000")], None)
    keys = [("w", "smoothed 0.6"), ("w", "smoothed 0.9"), ("l", " log "), ("w", "0.97"), ("l", "0.97 · by")]
    presses = [terminal.press(*key) for _ in range(4) for key in [*keys, ("w", "  by step")]]
    report_times("1,000,000 points: smooth, log scale", presses)
    terminal.back()


def flood(person: Any, terminal: Terminal) -> None:
    run = person.submit(f"while :; do yes '{LINE}' | head -c 5000000; sleep 0.1; done", "--name", "flood")
    terminal.choose("flood")
    terminal.press(ENTER, "following")
    presses = [terminal.press(" ", answer) for _ in range(15) for answer in ("paused", "following")]
    report_times("Flood of up to 50 MB/s: pause, follow", presses)
    terminal.back()
    person("stop", "--grace", "0", run)


def printed_line(person: Any, terminal: Terminal) -> None:
    run = person.json("run", "--detach", "--name", "clock", "--", "python", "-c", CLOCK)["id"]
    terminal.choose("clock")
    terminal.press(ENTER, "following")
    terminal.idle(1)
    delays: list[tuple[float, float]] = []
    newest = time.time()
    while len(delays) < 30:
        printed = max(map(float, re.findall(r"at ([\d.]+);", terminal.expect(r"(?s).*at [\d.]+;")[0])))
        if printed > newest:
            delays.append((time.time() - (newest := printed), 0.0))
    report_times("A printed line, until it is on screen", delays, 200)
    terminal.back()
    person("stop", "--grace", "0", run)


def at_rest(lab: Any, terminal: Terminal) -> None:
    terminal.idle(3)
    calls, before, seconds = lab.pct_calls(), sum(terminal.process.cpu_times()[:2]), 30
    terminal.idle(seconds)
    used = sum(terminal.process.cpu_times()[:2]) - before
    report("Idle, with 4 quiet jobs running", 100 * used / seconds, "%", 3, f"of a core, over {seconds} s")
    report("Calls of pct meanwhile", lab.pct_calls() - calls, "", 0)


def soak(person: Any, terminal: Terminal, minutes: float) -> None:
    """Opens and closes a chatty run's tabs without rest, which is far more than an hour's ordinary use."""
    script = f"i=0; while :; do i=$((i+1)); echo step $i loss=0.$i; yes '{LINE}' | head -50; sleep 0.05; done"
    person.submit(script, "--name", "chatty")
    terminal.choose("chatty")
    sizes, deadline = [], time.monotonic() + 60 * minutes
    while time.monotonic() < deadline:
        for key, answer in ((ENTER, "following"), ("2", "HIGHEST"), ("6", "snapshot"), (ESCAPE, "3 Sweeps")):
            terminal.press(key, answer)
        sizes.append(terminal.megabytes())
    quarters = [max(sizes[len(sizes) * n // 4 : len(sizes) * (n + 1) // 4]) for n in range(4)]
    by_quarter = ", ".join(f"{size:.0f}" for size in quarters)
    report(
        f"Memory, {len(sizes)} visits in {minutes:g} min", max(sizes), "MB", 200, f"by quarter: {by_quarter}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-gb", type=float, default=5)
    parser.add_argument("--soak-minutes", type=float, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        (Path(folder) / "lab").mkdir()
        lab = cleanup.enter_context(Lab(Path(folder) / "lab", pct_delay=0.5, gpus=8))
        lab.relay.set_delay(0.02)
        person = Researcher(Path(folder) / "laptop", lab_inventory(lab))
        cleanup.callback(person.leave)
        small = person.submit("echo loss=1")
        size = int(options.log_gb * 1e9)
        person.submit(
            f"echo the first line; yes '{LINE}' | head -c {size}; echo the last line", "--name", "huge"
        )
        person("run", "--name", "points", "--", "python", "-c", REPORTER)
        person("wait", "huge")
        multiply_records(lab, small)
        for _ in range(4):
            person.submit("sleep 1000000")
        print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; {COLUMNS}x{ROWS}; medians", flush=True)
        first_paint(person)
        with dashboard(person) as terminal:
            terminal.expect(r"/5,0\d\d ")
            at_rest(lab, terminal)
            many_runs(terminal)
            huge_log(terminal, options.log_gb)
            many_points(terminal)
            flood(person, terminal)
            printed_line(person, terminal)
            soak(person, terminal, options.soak_minutes)
        print(f"load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
