"""What this machine must have before a lab can start."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
PACKAGE_OF_PROGRAM = {
    "lxc-start": "lxc",
    "sshd": "openssh-server",
    "ssh": "openssh-client",
    "busybox": "busybox-static",
    "ip": "iproute2",
    "sudo": "sudo",
    "cron": "cron",
    "python3": "python3",
}


def cgroup_root() -> Path | None:
    mounts = psutil.disk_partitions(all=True)
    return next((Path(mount.mountpoint) for mount in mounts if mount.fstype == "cgroup2"), None)


def missing_requirements() -> str | None:
    """One line that says what to do, or None when a lab can start."""
    if sys.platform != "linux":
        return "the lab needs Linux, such as Debian 12"
    packages = [
        package for name, package in PACKAGE_OF_PROGRAM.items() if not shutil.which(name, path=SYSTEM_PATH)
    ]
    if not any(Path("/usr/lib").glob("python3*/ensurepip")):
        packages.append("python3-venv")
    if packages:
        return f"the lab needs root and more packages: apt-get install {' '.join(packages)}"
    if os.geteuid() != 0:
        return "the lab needs root: run the tests with sudo"
    cgroups = cgroup_root()
    probe = subprocess.run(["unshare", "--mount", "--net", "--cgroup", "true"], capture_output=True)
    if probe.returncode or cgroups is None or not os.access(cgroups, os.W_OK):
        return "the lab needs namespaces and a writable cgroup2: use a VM or a privileged container"
    return None
