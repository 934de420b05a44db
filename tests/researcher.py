"""Someone at a laptop: a project, an inventory, and the real command line."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pexpect
import psutil
import yaml

from orchestrator import Client

ORCHESTRATOR = str(Path(sys.executable).with_name("orchestrator"))


def until(probe, seconds=30):
    """The first true result of `probe`."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.05)
    return result


def lab_inventory(lab, **extra):
    """Targets `a` and `b` have torch; `machine` is the node itself."""
    venv = {"node": lab.name, "venv": str(lab.venv)}
    targets = {
        "a": {**venv, "vmid": 200, "groups": ["both"]},
        "b": {**venv, "vmid": 201, "groups": ["both"]},
        "machine": dict(venv),
    }
    return {"default": "a", "nodes": {lab.name: lab.node_entry()}, "targets": targets, **extra}


class Researcher:
    def __init__(self, folder, inventory=None, owner="ada"):
        self.folder = Path(folder)
        self.project = self.folder / "project"
        self.home = self.folder / "state"
        self.inventory_file = self.folder / "inventory.yaml"
        self.inventory = inventory or {"default": "local"}
        self.project.mkdir(parents=True)
        subprocess.run(["git", "init", "-q", self.project], check=True)
        inherited = {
            k: v
            for k, v in os.environ.items()
            if not k.startswith(("ORCHESTRATOR_", "SSH_", "XDG_", "PYTHON"))
        }
        self.env = {
            **inherited,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "ORCHESTRATOR_HOME": str(self.home),
            "ORCHESTRATOR_INVENTORY": str(self.inventory_file),
            "ORCHESTRATOR_USER": owner,
            "XDG_CONFIG_HOME": str(self.folder / "config"),
        }
        self.save_inventory()

    def save_inventory(self):
        self.inventory_file.write_text(yaml.safe_dump(self.inventory, sort_keys=False))

    def configure(self, target, **keys):
        self.inventory.setdefault("targets", {}).setdefault(target, {}).update(keys)
        self.save_inventory()

    def write(self, name, text):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def git(self, *args, cwd=None):
        identity = [
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@lab.example",
            "-c",
            "protocol.file.allow=always",
        ]
        argv = ["git", *identity, *map(str, args)]
        return subprocess.run(
            argv, cwd=cwd or self.project, check=True, capture_output=True, text=True
        ).stdout

    def start(self, *args, cwd=None, env=None, text=True, **options):
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            **options,
        }
        argv = [ORCHESTRATOR, *map(str, args)]
        return subprocess.Popen(
            argv, cwd=cwd or self.project, env={**self.env, **(env or {})}, text=text, **options
        )

    def __call__(self, *args, status=0, input=None, **options):
        """Runs a command and checks its exit status (unless that is None), and that it did not crash."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*args, **options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout=200)
            finally:
                process.kill()
        assert status in (None, process.returncode), (
            f"{args} exited {process.returncode}:\n{stdout}\n{stderr}"
        )
        assert "Error: Unexpected" not in str(stderr) and "orchestrator/cli" not in str(stderr), stderr
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def json(self, *args, **options):
        at = args.index("--") if "--" in args else len(args)
        return json.loads(self(*args[:at], "--json", *args[at:], **options).stdout)

    def sh(self, script, *options, **keywords):
        """Runs a shell script as an attached job."""
        return self("run", *options, "--", "sh", "-c", script, **keywords)

    def submit(self, script, *options, **keywords):
        """Starts a shell script as a detached job, and returns its id."""
        return self.json("run", "--detach", *options, "--", "sh", "-c", script, **keywords)["id"]

    def state(self, run):
        return self.json("show", run)["state"]

    def await_output(self, run, text):
        until(lambda: text in self("logs", run).stdout)

    def terminal(self, *args, env=None):
        return pexpect.spawn(
            ORCHESTRATOR,
            list(map(str, args)),
            cwd=self.project,
            env={**self.env, **(env or {})},
            encoding="utf-8",
            timeout=60,
        )

    def client(self, monkeypatch, **options):
        """The Python API, as this researcher."""
        for name in set(os.environ) - set(self.env):
            monkeypatch.delenv(name)
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        return Client(cwd=self.project, **options)

    def local_processes(self):
        """Those that `local` started for this researcher, known by the state folder in their command line."""
        mine = (
            p
            for p in psutil.process_iter(["cmdline"])
            if f"{self.home}/" in " ".join(p.info["cmdline"] or ())
        )
        found = []
        for process in mine:
            with contextlib.suppress(psutil.Error):
                found += [process, *process.children(recursive=True)]
        return found

    def leave(self):
        if self.home.exists():
            left = self.local_processes()
            self("disconnect")
            for process in left + self.local_processes():
                with contextlib.suppress(psutil.Error):
                    process.kill()
