"""The checker. It goes by the jobs' own ledger, the commands' output and the disks."""

import contextlib
import hashlib
import itertools
import json
import re
import time

import psutil

from tests.faults import job, workload
from tests.faults.world import HONEST, VMIDS

CALM_SECONDS = 150
_MAX_RECORD_BYTES = 100_000
_SAMPLE = 2  # runs of each sort that are checked out, pulled or diagnosed at the end


class Attempt:
    """One start of a job, by its own account."""

    def __init__(self, entries):
        self.start, events = entries[0], {entry["event"] for entry in entries}
        self.run, self.number, self.target = (self.start[key] for key in ("run", "attempt", "target"))
        self.token, ticks, status = self.start["arguments"][:3]
        self.status, self.finished, self.wrote = int(status), "end" in events, "wrote" in events
        self.began, self.last_alive = self.start["time"], entries[-1]["time"]
        self.gpus = set(filter(None, self.start["gpus"].split(",")))
        self.output = b"".join(job.output(self.token, self.number, int(ticks), self.status))
        self.printed = max(entry.get("printed", 0) for entry in entries)


class Evidence:
    def __init__(self, world):
        self.world, self.faults = world, world.faults()
        self.commands = list(world.commands)
        listings = [world.ask(person, "ps", "--all", "--json") for person in world.people[1:]]
        listed = [run for listing in listings for run in json.loads(listing.stdout or "[]")]
        self.runs = {run["id"]: run for run in listed if run["target"] != "liar"}
        entries = sorted(world.ledger(), key=lambda entry: (entry["run"], entry["attempt"], entry["time"]))
        self.starts = [entry for entry in entries if entry["event"] == "start"]
        self.attempts = {}
        for (run, _), group in itertools.groupby(entries, lambda entry: (entry["run"], entry["attempt"])):
            self.attempts.setdefault(run, []).append(Attempt(list(group)))
        self.last = {run: attempts[-1] for run, attempts in self.attempts.items() if run in self.runs}
        self.logs = dict(zip(self.last, self.ask_each([("logs", run) for run in self.last]), strict=True))

    def ask_each(self, questions):
        """Each is a verb, a run and more words, and is asked by the run's owner."""
        commands = []
        for words in questions:
            commands.append(self.world.start(self.world.owner_of(self.last[words[1]].token), *words))
            if len(commands) >= 4:
                commands[-4].process.wait(120)
        for command in commands:
            command.process.wait(120)
        return commands

    def struck(self, run, *kinds):
        return [fault for fault in self.faults if fault.run == run and fault.kind.startswith(kinds)]

    def run_of(self, command):
        return self.runs.get(command.run) or next(
            (run for run in self.runs.values() if command.token and run["name"] == command.token), None
        )

    def had_full_disk(self, run):
        return any(fault.kind.startswith("fill") and fault.where == run["target"] for fault in self.faults)

    def followers(self):
        """Commands that were following a run, and that nothing gave a reason to give up."""
        for command in self.commands:
            verb, run = command.words[0], self.run_of(command)
            attached = verb == "run" and f"Run {run and run['id']} on" in command.stderr
            began = (attached and "--detach" not in command.words) or (verb == "logs" and command.stdout)
            if run and began and command.status != -9 and not self.struck(run["id"], "damage a run's"):
                yield command, run


def nothing_to_install(seen):
    for name in sorted(seen.world.files_outside_state() - seen.world.files_at_first):
        yield f"{name} appeared outside the state folder"
    for role, processes in seen.world.processes().items():
        for process in processes:
            with contextlib.suppress(psutil.Error):
                if any(port.status == psutil.CONN_LISTEN for port in process.net_connections()):
                    yield f"the {role} listens on a port"


def unchanged_script(seen):
    for start in seen.starts:
        launch = seen.world.launches[token := start["arguments"][0]]
        secret = hashlib.sha256(seen.world.secret.encode() if launch.secret else b"").hexdigest()
        if (start["arguments"], start["secret"]) != (launch.arguments(token), secret):
            yield f"{start['run']} got other arguments or another secret: {start}"
    for run in seen.runs.values():
        last = seen.last.get(run["id"])
        if run["state"] in ("succeeded", "failed"):
            if not (last and last.finished):
                # With no room for its working folder, a run fails and says so.
                if not (
                    run["exit_code"] == 125 and "disk is full" in run["note"] and seen.had_full_disk(run)
                ):
                    yield f"{run['id']} {run['state']} ({run['note']}), but its job never ended"
            elif (run["exit_code"], run["state"] == "succeeded") != (last.status, last.status == 0):
                yield f"{run['id']} exited {last.status}, but {run['state']} with {run['exit_code']}"
    for command, run in seen.followers():
        expected = {"lost": 125, "stopped": run["exit_code"] or 143}.get(run["state"], run["exit_code"])
        if command.status != (expected if command.words[0] == "run" else 0):
            yield f"{command} followed {run['id']}, which {run['state']} with {run['exit_code']}"


def _may_be_lost(seen, run):
    last, launch = seen.last.get(run["id"]), seen.world.launches[run["command"][3]]
    since = last.last_alive if last else launch.command.began
    # Half of a pair can be killed alone only until it has split, which is before the job starts.
    return (
        len(seen.struck(run["id"], "kill", "trap")) >= (2 if last else 1)
        or seen.struck(run["id"], "kill both", "damage a status")
        or any(
            fault.ended >= since and (fault.kind == "reboot the node" or fault.where == run["target"])
            for fault in seen.faults
            if fault.kind in ("reboot the node", "stop a container")
        )
    )


def _may_be_stopped(seen, run):
    launch = seen.world.launches[run["command"][3]]
    rebooted = any(
        fault.kind == "reboot the node" and fault.ended > launch.command.began for fault in seen.faults
    )
    return (
        any(command.words[0] == "stop" and command.run == run["id"] for command in seen.commands)
        or (launch.secret and rebooted and run["id"] not in seen.last)
        or (launch.after and seen.runs[launch.after]["state"] != "succeeded")
        or (run["sweep"] and "failed the same way" in run["stop_reason"] and seen.had_full_disk(run))
    )


def outlives_everything(seen):
    for run in seen.runs.values():
        last, launch = seen.last.get(run["id"]), seen.world.launches[run["command"][3]]
        if run["state"] == "lost" and not _may_be_lost(seen, run):
            yield f"{run['id']} was lost for no reason: {run['note']}"
        if run["state"] == "stopped" and not _may_be_stopped(seen, run):
            yield f"{run['id']} was stopped for no reason: {run['stop_reason']}"
        if run["state"] == "failed" and last and len(seen.attempts[run["id"]]) != launch.retries + 1:
            yield f"{run['id']} had {len(seen.attempts[run['id']])} attempts, with {launch.retries} retries"
        if last and launch.after and seen.runs[launch.after]["state"] != "succeeded":
            yield f"{run['id']} started, though {launch.after} did not succeed"
        if run["sweep"] and run["state"] == "succeeded" and last and last.wrote and run["value"] != 0.5:
            yield f"the trial {run['id']} lost its result"
    tokens = {run["command"][3] for run in seen.runs.values()}
    halted = {run["name"].partition("-")[0] for run in seen.runs.values() if run["state"] == "stopped"}
    for token, launch in seen.world.launches.items():
        if launch.command.status == 0 and token not in tokens and launch.command.token not in halted:
            yield f"{token} was accepted and forgotten: {launch.command}"
    for run in seen.attempts.keys() - seen.runs.keys():
        yield f"{run} ran, and is not listed"


def at_most_once(seen):
    for key, starts in itertools.groupby(seen.starts, lambda start: (start["run"], start["attempt"])):
        if len(list(starts)) > 1:
            yield f"attempt {key[1]} of {key[0]} started twice"
    for token, launch in seen.world.launches.items():
        runs = [run for run in seen.runs.values() if run["command"][3] == token]
        # A lost trial is run again, as a new run.
        if len([run for run in runs if not (run["sweep"] and run["state"] == "lost")]) > 1:
            yield f"{token} became {len(runs)} runs"
        command = launch.command
        told = re.search(r"not known whether|(Run|Playbook|Sweep) \w{10}", command.stderr)
        if runs and command.status not in (0, -9) and not told:
            yield f"{token} was queued, but its launch looked refused: {command}"
    for command in seen.commands:
        for then in json.loads(command.stdout) if command.words[0] == "ps" and command.status == 0 else ():
            now = seen.runs.get(then["id"])
            if now and then["state"] not in ("queued", "running", now["state"]):
                yield f"{then['id']} was called {then['state']}, and is {now['state']}"


def immutable_code(seen):
    versions = {}
    for run, attempts in seen.attempts.items():
        version, launch = attempts[0].start["version"], seen.world.launches[attempts[0].token]
        if version not in launch.versions:
            yield f"{run} ran version {version!r} of the project, not one of {launch.versions}"
        if run in seen.runs and versions.setdefault(seen.runs[run]["snapshot"], version) != version:
            yield f"the snapshot of {run} has held two versions"
    folders = {run: seen.world.folder / f"checkout-{run}" for run in list(seen.last)[:_SAMPLE]}
    for command in seen.ask_each(("checkout", *pair) for pair in folders.items()):
        run = command.words[1]
        if (
            command.status
            or (folders[run] / "version.txt").read_text() != seen.attempts[run][0].start["version"]
        ):
            yield f"{command} did not give the code that ran"


def exact_logs(seen):
    for run_id, command in seen.logs.items():
        run, (*earlier, last), log = seen.runs[run_id], seen.attempts[run_id], command.stdout
        before = b"".join(attempt.output for attempt in earlier)
        # Output still in the pipe never reached the log.
        cut_short = run["state"] == "lost" or (
            "disk was full" in (run["note"] or "") and seen.had_full_disk(run)
        )
        if command.status or not (before + last.output).startswith(log):
            yield f"the log of {run_id} is not what it printed: {command}"
        elif len(log) < len(before) + last.printed and not cut_short:
            yield f"the log of {run_id} has {len(log)} of {len(before) + last.printed} bytes"
    whole = [command for command, _ in seen.followers()]
    for command in seen.commands:
        run = seen.run_of(command)
        if run and command.words[0] in ("run", "logs") and "--detach" not in command.words:
            log, got = seen.logs[run["id"]].stdout if run["id"] in seen.logs else b"", command.stdout
            if "only the end of the log" in command.stderr:
                exact = log.endswith(got)
            else:
                exact = log == got if command in whole else log.startswith(got)
            if not exact:
                yield f"{command} got {len(got)} bytes that are not the {len(log)} in the log of {run['id']}"


def exclusive_gpus(seen):
    attempts = list(itertools.chain(*seen.attempts.values()))
    for one, other in itertools.combinations(attempts, 2):
        if one.gpus & other.gpus and max(one.began, other.began) < min(one.last_alive, other.last_alive):
            yield f"{one.run} and {other.run} were on one GPU at once"
    for attempt, fault in itertools.product(attempts, seen.faults):
        asked = seen.world.launches[attempt.token].command.began
        if fault.kind == "occupy a GPU" and fault.where in attempt.gpus:
            reboots = [other.began for other in seen.faults if other.kind == "reboot the node"]
            gone = min([fault.ended, *(moment for moment in reboots if moment > fault.began)])
            if fault.began < asked and attempt.began < gone:
                yield f"{attempt.run} was given a stranger's GPU"
    for run, last in seen.last.items():
        if last.gpus != set(seen.runs[run]["gpus"]):
            yield f"{run} was on other GPUs than its record says"


def _files(*folders):
    return [
        path for folder in folders for path in folder.rglob("*") if path.is_file() and not path.is_symlink()
    ]


def distrust(seen):
    world = seen.world
    for path in world.outside.iterdir():
        yield f"a container wrote {path}"
    for link in filter(lambda path: path.is_symlink(), world.outside.parent.rglob("*")):
        folder = world.outside.parent / link.relative_to(world.outside.parent).parts[0]
        if not link.resolve().is_relative_to(folder.resolve()):
            yield f"a container left {link}, which leads out of its folder"
    for command in world.commands:
        own_words = command.stderr.encode() + (b"" if command.words[0] in ("run", "logs") else command.stdout)
        if b"\x1b" in own_words:
            yield f"{command} passed on terminal codes"
        if re.search(r"Unexpected \w+|most recent call last\):\n.*\n?.*orchestrator/", command.stderr):
            yield f"{command} crashed"
    for path in _files(world.folder / "commands", *world.disks.values()):
        with contextlib.suppress(FileNotFoundError):
            if world.secret.encode() in path.read_bytes():
                yield f"the secret is in {path}"
    for _, name in world.sightings:
        yield f"the secret was in the command line of {name}"
    for path in world.state("machine", "node-*/**/*.json"):
        if path.stat().st_size > _MAX_RECORD_BYTES:
            yield f"{path} has grown to {path.stat().st_size} bytes"
    for fault in seen.faults:
        if fault.kind == "change the host key" and any(
            run["name"] == fault.where for run in seen.runs.values()
        ):
            yield f"{fault.where} was sent to a node with the wrong host key"


def _misdelivered(folder, files, complete):
    for name, data in files.items():
        if (folder / name).read_bytes() != data if (folder / name).exists() else complete:
            yield f"{folder / name} is missing, or is not what was written"


def plain_files(seen):
    world = seen.world
    records = world.state("machine", "node-*/[rb]*/*/*.json")
    records += [path for target in VMIDS for path in world.state(target, "runs/*/[os]*.json")]
    for path in set(records) - world.damaged:
        try:
            if "schema" not in json.loads(path.read_bytes()) and path.name != "status.json":
                yield f"{path} has no version"
        except ValueError:
            yield f"{path} is not JSON"
    results = {run: {"result.bin": job.result(last.token)} for run, last in seen.last.items() if last.wrote}
    for run, files in results.items():
        yield from _misdelivered(
            world.disks[seen.last[run].target] / f"pct-orchestrator/runs/{run}/work", files, True
        )
    pulls = seen.ask_each(
        ("pull", run, "-o", world.outside.with_name(run)) for run in list(results)[:_SAMPLE]
    )
    for command in [*pulls, *seen.commands]:
        words = command.words
        # A later attempt writes the file again, so a pull may meet any stage of that.
        if words[0] == "pull" and words[1] in results and len(seen.attempts[words[1]]) == 1:
            after_the_end = command.began > seen.last[words[1]].last_alive
            if command in pulls or after_the_end:
                complete = command in pulls or command.status == 0
                yield from _misdelivered(world.outside.parent / words[3], results[words[1]], complete)
        if words[0] == "push" and words[2] in HONEST:
            folder = world.disks[words[2]] / words[4].rpartition("/")[2]
            yield from _misdelivered(folder, workload.pushed_files(), command.status == 0)


def honest_diagnoses(seen):
    for status, kind in ((job.OUT_OF_MEMORY, "cuda-oom"), (3, "unknown")):
        runs = [
            run for run in seen.last if seen.runs[run]["exit_code"] == status and not seen.runs[run]["note"]
        ]
        runs = [
            run
            for run in runs
            if seen.runs[run]["state"] == "failed" and not seen.struck(run, "damage a status")
        ]
        for command in seen.ask_each(("diagnose", run, "--json") for run in runs[:_SAMPLE]):
            found, log = json.loads(command.stdout or "{}"), seen.logs[command.words[1]].stdout
            lines = [entry["text"].encode() for entry in found.get("evidence", [])]
            if found.get("kind") != kind or (kind != "unknown" and not any(line in log for line in lines)):
                yield f"{command} should find {kind}, with lines of the log: {str(found)[:600]}"


PROMISES = [
    nothing_to_install,
    unchanged_script,
    outlives_everything,
    at_most_once,
    immutable_code,
    exact_logs,
    exclusive_gpus,
    distrust,
    plain_files,
    honest_diagnoses,
]


def _unfinished(world):
    commands = [str(command) for command in world.commands if command.status is None]
    return commands + [str(path) for path in world.state("machine", "node-*/*/active/*.json")]


def _calm_down(world):
    """Once faults stop, everything must end by itself, or after one command."""
    for person in world.people[1:]:  # one for each queue
        world.ask(person, "ps", "--json")
    deadline = time.monotonic() + CALM_SECONDS
    while (left := _unfinished(world)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return [f"liveness: {thing} did not end" for thing in left]


def judge(world):
    """The runs, and each violation under the number of its promise."""
    if stuck := _calm_down(world):
        return [], stuck
    seen = Evidence(world)
    found = [f"promise {number}: {text}" for number, check in enumerate(PROMISES, 1) for text in check(seen)]
    return list(seen.runs.values()), found
