"""The node as a machine: its namespaces, its cgroup, and commands run inside them."""

import contextlib
import subprocess
from pathlib import Path

import psutil

from tests.lab.requirements import SYSTEM_PATH, cgroup_root

BOOT_SCRIPT = Path(__file__).with_name("boot.sh")
ENVIRONMENT = {"PATH": SYSTEM_PATH, "HOME": "/root", "LANG": "C.UTF-8"}
NAMESPACES = ("--mount", "--pid", "--uts", "--ipc", "--cgroup")
IN_CGROUP = 'echo 0 >"$0/cgroup.procs" && exec "$@"'
# The shell outlives a killed test, so the cgroup goes even then.
IN_NEW_CGROUP = f'mkdir "$0" && ({IN_CGROUP}); find "$0" -depth -type d -delete'


class Node:
    def __init__(self, folder: Path, name: str, unique_name: str) -> None:
        self.root = folder / "node"
        # A link to the root as the running node sees it. It keeps its name across reboots.
        self.live_root = folder / "live-node"
        self._folder = folder
        self._name = name
        self._cgroup = cgroup_root() / unique_name

    def power_on(self) -> None:
        boot = ["unshare", *NAMESPACES, "--fork", "sh", BOOT_SCRIPT, self._name]
        self._keeper = subprocess.Popen(
            ["sh", "-c", IN_NEW_CGROUP, self._cgroup, *boot],
            cwd=self._folder,
            env=ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        first_line = self._keeper.stdout.readline()
        if first_line != "booted\n":
            raise RuntimeError(f"the lab's node did not boot: {first_line}{self._keeper.communicate()[0]}")
        self._init_pid = psutil.Process(self._keeper.pid).children()[0].children()[0].pid
        point_link(self.live_root, f"/proc/{self._init_pid}/root")

    def power_off(self) -> None:
        if self._keeper.returncode is None:
            self._keeper.communicate()
        self.live_root.unlink(missing_ok=True)

    def run(self, *argv: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        enter = ["nsenter", f"--target={self._init_pid}", *NAMESPACES, "env", "--chdir=/root"]
        result = subprocess.run(
            ["sh", "-c", IN_CGROUP, self._cgroup, *enter, *argv],
            env=ENVIRONMENT,
            input="",
            capture_output=True,
            text=True,
        )
        if check and result.returncode:
            error = subprocess.CalledProcessError(result.returncode, argv, result.stdout, result.stderr)
            error.add_note(result.stderr)
            raise error
        return result

    def processes(self, cgroup: str = "") -> list[psutil.Process]:
        found = []
        for listing in (self._cgroup / cgroup).rglob("cgroup.procs"):
            for pid in listing.read_text().split():
                with contextlib.suppress(psutil.NoSuchProcess):
                    found.append(psutil.Process(int(pid)))
        return found


def point_link(link: Path, destination: str) -> None:
    link.unlink(missing_ok=True)
    link.symlink_to(destination)
