"""Edit one file, launch, read the output: beside the expert's one-liner. Then what stays resident.

    python -m benchmarks.launch [--files 500 10000] [--repeats 15]

The expert pipes only the edited file, with tar, into one `pct exec` over an open ControlMaster.
"""

import argparse
import time

import psutil

from benchmarks.bench import Bench, bench, header, medians, row, verdict

ROUND_TRIP_MS = 20
TARGETS = {500: 4.0, 10_000: 3.0}
ROLES = {
    "transport.link": "link",
    " node ": "node agent",
    " container ": "container agent",
    " scheduler ": "scheduler, watchdog",
}


def race(rig: Bench, files: int, repeats: int) -> None:
    python, client = f"{rig.lab.venv}/bin/python", rig.client()
    contenders = {
        "CLI": rig.cli("run", "--", "python", "job.py", expect="loss="),
        "API": lambda: client.run(["python", "job.py"], follow=bytes),
        "expert": rig.shell(
            f"tar -c job.py | {rig.inside(f'cd /root/code && tar -x && {python} job.py')}", "loss="
        ),
    }
    contenders["CLI"]()

    def edit() -> None:
        time.sleep(0.6 + files / 4000)  # a person's edit takes longer than this
        rig.edit()

    for pct_seconds in (0.5, 0.1):
        rig.lab.set_pct_delay(pct_seconds)
        took = medians(contenders, repeats, edit)
        target = TARGETS.get(files, 2.0) if pct_seconds == 0.5 else 0
        row(
            files,
            f"{pct_seconds} s",
            took["expert"],
            took["CLI"],
            verdict(took["expert"] / took["CLI"], target),
            took["API"],
        )
    hurried = medians({"CLI": contenders["CLI"]}, repeats, rig.edit)
    row(files, "no pause between launches", "", hurried["CLI"], "", "")


def role_of(process: psutil.Process) -> str | None:
    command = " ".join(process.cmdline())
    if " supervisor" in command:
        return "supervisor pair" if process.name().startswith("orch-") else "nursery"
    if "orchestrator" in command and "sources" in command:
        return "source search"
    return next(
        (role for mark, role in ROLES.items() if mark in command and "python" in process.name()), None
    )


def residents(rig: Bench, seconds: int = 30) -> None:
    started = time.time()
    rig.person("disconnect")
    rig.person.submit("sleep 600")
    rig.person("src", "grep", "_is_fx_tracing_flag")
    time.sleep(8)
    links = [
        p
        for p in psutil.process_iter()
        if p.create_time() > started - 1
        and p.environ().get("XDG_CONFIG_HOME") == rig.person.env["XDG_CONFIG_HOME"]
    ]
    ours = {process: role for process in {*links, *rig.lab.processes()} if (role := role_of(process))}
    before = {process: sum(process.cpu_times()[:2]) for process in ours}
    time.sleep(seconds)
    header("Process, with one quiet run", "Resident MB", f"CPU ms in {seconds} s")
    for process, role in sorted(ours.items(), key=lambda item: item[1]):
        row(role, process.memory_info().rss / 1e6, (sum(process.cpu_times()[:2]) - before[process]) * 1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=list(TARGETS))
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--no-residents", action="store_true")
    given = parser.parse_args()
    header("Files", "`pct` takes", "Expert, ms", "CLI, ms", "Faster by", "Python API, ms")
    for files in given.files:
        with bench(round_trip_ms=ROUND_TRIP_MS) as rig:
            rig.make_project(files)
            race(rig, files, given.repeats)
            if files == given.files[-1] and not given.no_residents:
                residents(rig)


if __name__ == "__main__":
    main()
