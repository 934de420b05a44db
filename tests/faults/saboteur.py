"""Goes into the suite's copy of the product, where it moves the clock and springs traps.

A trap is a file named after a role. Each change that such a process is about to make to a file or a process
takes a byte off it, and the last byte kills: a kill from outside would seldom land between two such changes.
"""

import contextlib
import json
import os
import re
import signal
import sys
import time

FAR_FOLDER = "/tmp/saboteur"
_CHANGES = {
    "os.rename",
    "os.remove",
    "os.symlink",
    "os.mkdir",
    "os.fork",
    "os.chmod",
    "fcntl.flock",
    "subprocess.Popen",
}


def role_of(pid):
    with open(f"/proc/{pid}/comm") as name, open(f"/proc/{pid}/cmdline") as arguments:
        name, words = name.read().strip(), arguments.read().split("\0")
    if name in ("orch-guardian", "orch-supervisor"):
        return name[5:]
    if any("orchestrator.transport.link" in word for word in words):
        return "link"
    if any(word.endswith("bin/orchestrator") for word in words):
        return "cli"
    if not (name.startswith("python") and "utf8" in words):
        return None
    if "scheduler" in words:
        return "watchdog" if os.getsid(pid) == pid else "scheduler"
    roles = {"supervisor": "nursery", "node": "node-agent", "container": "container-agent"}
    return next((roles[word] for word in words if word in roles), None)


def run_of(pid):
    """The run whose lock a process has open."""
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            if found := re.search(r"/runs/(\w+)/lock$", os.readlink(f"/proc/{pid}/fd/{descriptor}")):
                return found[1]
    return None


def install():
    folder, true_time_ns = os.environ.get("SABOTEUR_FOLDER", FAR_FOLDER), time.time_ns

    def time_ns():
        return true_time_ns() + int(os.readlink(f"{folder}/clock")) * 10**9

    def before_change(event, _):
        if (
            event in _CHANGES
            and (traps := os.listdir(f"{folder}/traps"))
            and (role := role_of(os.getpid())) in traps
        ):
            with contextlib.suppress(OSError):
                trap = f"{folder}/traps/{role}"
                if size := os.stat(trap).st_size:
                    os.truncate(trap, size - 1)
                if size == 1:
                    with open(f"{folder}/faults.jsonl", "a") as log:
                        run = run_of(os.getpid()) if role in ("nursery", "guardian", "supervisor") else None
                        print(json.dumps({"kind": f"trap {role}", "run": run, "before": event}), file=log)
                    os.kill(os.getpid(), signal.SIGKILL)

    time.time_ns, time.time = time_ns, lambda: time_ns() / 1e9
    sys.addaudithook(before_change)
