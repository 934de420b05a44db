"""The stage of one history: a lab whose disks can be filled, three laptops, and all that was done to them."""

import contextlib
import dataclasses
import json
import math
import os
import secrets
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import psutil

from tests.faults import job, liar, saboteur
from tests.lab import Lab
from tests.lab.accounts import USER_IDS
from tests.researcher import Researcher, lab_inventory

VMIDS = {"a": 200, "b": 201, "liar": 202, "machine": None}
HONEST = ("a", "b", "machine")
STATE = "root/.local/state"
BIND = ["mount", "-o", "X-mount.mkdir", "--bind"]
GPUS = 3
LOGINS = {"ada": "root", "bob": "root", "alice": "alice"}  # each login has its own queue


class _Lab(Lab):
    """Its machines keep their state on small disks that outlast a reboot."""

    def __init__(self, folder, disks):
        super().__init__(folder)
        self._disks = disks

    def _write_mounts(self, namespaces):
        super()._write_mounts(namespaces)
        with open(self.folder / "mounts.sh", "a") as script:
            for target, vmid in VMIDS.items():
                root = f"node/var/lib/lxc/{vmid}/rootfs" if vmid else "node"
                mount = [*BIND, str(self._disks[target]), f"{root}/{STATE}"]
                print(shlex.join(mount), file=script)
            home = self._disks["machine"] / "alice"
            home.mkdir()
            os.chown(home, USER_IDS["alice"], USER_IDS["alice"])
            print(shlex.join([*BIND, str(home), "node/home/alice/.local/state"]), file=script)


@dataclasses.dataclass
class Command:
    words: tuple
    person: Researcher
    process: subprocess.Popen
    files: Path
    began: float
    token: str | None = None  # the job that it launches
    run: str | None = None  # the run that it is about

    @property
    def stdout(self):
        return self.files.with_suffix(".out").read_bytes()

    @property
    def stderr(self):
        return self.files.with_suffix(".err").read_text(errors="replace")

    @property
    def status(self):
        return self.process.poll()

    def __str__(self):
        return (
            f"#{self.files.name} `{' '.join(self.words[:9])}` (status {self.status}: {self.stderr[-400:]!r})"
        )


@dataclasses.dataclass
class Fault:
    kind: str
    run: str | None = None  # the run that it struck
    where: str | None = None  # the target, or the GPU
    began: float = dataclasses.field(default_factory=time.monotonic)
    ended: float = math.inf


def json_lines(path):
    entries = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError):  # its writer was killed, or is not done
            entries.append(json.loads(line))
    return entries


class World:
    def __init__(self, folder, versions):
        self.folder, self.versions = folder, versions
        self.disks = {name: folder / "disks" / name for name in (*VMIDS, "laptop")}
        self.outside = folder / "pulls/outside"
        self.secret = secrets.token_hex(12)
        self.commands, self.launches, self.damaged, self.sightings = [], {}, set(), set()
        self.stopped, self.edits = set(), 0
        self._faults = []

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            for path in (*self.disks.values(), self.outside, self.folder / "lab", self.folder / "commands"):
                path.mkdir(parents=True)
            for disk in self.disks.values():
                subprocess.run(["mount", "-t", "tmpfs", "-o", "size=160m", "small-disk", disk], check=True)
                cleanup.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
            self.lab = cleanup.enter_context(_Lab(self.folder / "lab", self.disks))
            self.lab.set_gpus(GPUS, {VMIDS["a"]: range(GPUS), VMIDS["b"]: range(GPUS)})
            for machine in self.disks:
                (self.saboteur(machine) / "traps").mkdir(parents=True)
                (self.saboteur(machine) / "faults.jsonl").touch()
                (self.saboteur(machine) / "faults.jsonl").chmod(0o666)
                (self.saboteur(machine) / "clock").symlink_to("0")
            Path(shutil.copy(liar.__file__, self.saboteur("liar") / "python3")).chmod(0o755)
            self.start_container("liar")
            cleanup.callback(self._end_laptops)
            self.people = [self._person(owner, self.versions[owner == "bob"]) for owner in LOGINS]
            self.files_at_first = self.files_outside_state()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def _person(self, owner, version):
        inventory = lab_inventory(self.lab)
        inventory["nodes"][self.lab.name]["user"] = LOGINS[owner]
        inventory["targets"]["liar"] = {"node": self.lab.name, "vmid": VMIDS["liar"]}
        person = Researcher(self.folder / owner, inventory, owner)
        person.home = self.disks["laptop"] / owner
        person.env |= {
            "ORCHESTRATOR_HOME": str(person.home),
            "PYTHONPATH": str(version),
            "SABOTEUR_FOLDER": str(self.saboteur("laptop")),
            "TOKEN": self.secret,
        }
        shutil.copy(job.__file__, person.project)
        person.write("version.txt", "0")
        return person

    def _end_laptops(self):
        for process in self._laptop_processes():
            with contextlib.suppress(psutil.Error):
                process.kill()
        for command in self.commands:
            command.process.wait()
        for person in getattr(self, "people", ()):
            person("disconnect", status=None)

    def targets_of(self, person):
        """Only root runs jobs on the node itself, where the ledger is root's."""
        return HONEST if person in self.people[:2] else HONEST[:2]

    def owner_of(self, token):
        return self.launches[token].command.person

    def root(self, target):
        return self.lab.container_path(VMIDS[target], "/") if VMIDS[target] else self.lab.node_path("/")

    def saboteur(self, machine):
        return (
            self.folder / "saboteur" if machine == "laptop" else self.root(machine) / saboteur.FAR_FOLDER[1:]
        )

    def state(self, target, pattern):
        homes = ("pct-orchestrator", "alice/pct-orchestrator")
        return sorted(path for home in homes for path in (self.disks[target] / home).glob(pattern))

    def start_container(self, target):
        for tries_left in reversed(range(10)):  # LXC sometimes aborts a start that comes right after a kill
            try:
                self.lab.start_container(VMIDS[target])
                break
            except subprocess.CalledProcessError:
                if not tries_left:
                    raise
                time.sleep(0.5)
        if target == "liar":  # first on the PATH that agents are started with
            self.lab.in_container(VMIDS[target], f"mount --bind {saboteur.FAR_FOLDER} /usr/local/sbin")

    def start(self, person, *words, env=None, **about):
        files, began = self.folder / "commands" / str(len(self.commands)), time.monotonic()
        with open(files.with_suffix(".out"), "wb") as stdout, open(files.with_suffix(".err"), "wb") as stderr:
            process = person.start(*words, stdout=stdout, stderr=stderr, env=env)
        self.commands.append(Command(tuple(map(str, words)), person, process, files, began, **about))
        return self.commands[-1]

    def ask(self, person, *words, **about):
        command = self.start(person, *words, **about)
        with contextlib.suppress(subprocess.TimeoutExpired):
            command.process.wait(120)
        return command

    def _laptop_processes(self):
        """Commands, and links: those are nobody's children, but their environment names this world."""
        found = [psutil.Process(command.process.pid) for command in self.commands if command.status is None]
        for process in psutil.process_iter(["cmdline"]):
            with contextlib.suppress(psutil.Error):
                is_link = (process.info["cmdline"] or [""])[-1] in map(str, self.versions)
                if is_link and process.environ().get("SABOTEUR_FOLDER") == str(self.saboteur("laptop")):
                    found.append(process)
        return found

    def processes(self):
        """Ours, by role."""
        roles = {}
        with contextlib.suppress(OSError):  # a cgroup went while it was read
            for process in self.lab.processes() + self._laptop_processes():
                with contextlib.suppress(OSError, psutil.Error):
                    if self.secret in " ".join(process.cmdline()):
                        self.sightings.add(("secret", process.name()))
                    if role := saboteur.role_of(process.pid):
                        roles.setdefault(role, []).append(process)
        return roles

    def files_outside_state(self):
        skipped = ("tmp", "var", "root/.local", "home/alice/.local")
        return {
            f"{target}:{path.relative_to(self.root(target))}"
            for target in VMIDS
            for top in self.root(target).iterdir()
            if top.name not in skipped and not top.is_symlink()
            for path in (top, *top.rglob("*"))
            if not str(path.relative_to(self.root(target))).startswith(skipped)
        }

    def ledger(self):
        return [
            {**entry, "target": target}
            for target in HONEST
            for entry in json_lines(self.root(target) / job.LEDGER[1:])
        ]

    def note(self, kind, **facts):
        self._faults.append(Fault(kind, **facts))
        return self._faults[-1]

    def faults(self):
        """Those that struck. A trap that nothing sprang, or a lie never told, is not one."""
        return self._faults + [
            Fault(entry["kind"], entry["run"], machine)
            for machine in self.disks
            for entry in json_lines(self.saboteur(machine) / "faults.jsonl")
        ]
