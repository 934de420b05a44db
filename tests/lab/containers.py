"""A container's root folder, and how LXC and Proxmox describe it."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.lab.root_folders import make_root_folder, write_files


@dataclass(frozen=True)
class Container:
    vmid: int
    starts_at_boot: bool = True
    has_python: bool = True

    @property
    def hostname(self) -> str:
        return f"ct{self.vmid}"


CONTAINERS = (
    Container(200),
    Container(201),
    Container(202, starts_at_boot=False),
    Container(203, has_python=False),
)


def create_container(container: Container, folder: Path, address: str, python_folders: list[Path]) -> None:
    root = folder / "rootfs"
    make_root_folder(root, container.hostname, address)
    # Without an inittab, Busybox's init would start shells on consoles.
    write_files(root, {"etc/inittab": ""})
    usr = "/usr" if container.has_python else "/mnt/usr-without-python"
    mounts = [
        f"{usr} usr none bind,ro",
        "tmpfs dev/shm tmpfs create=dir,mode=1777",
        "tmpfs run tmpfs mode=755",
    ]
    for shared in python_folders if container.has_python else []:
        escaped = str(shared).replace(" ", r"\040")
        mounts.append(f"{escaped} {escaped[1:]} none bind,ro,create=dir")
    settings = [
        f"lxc.rootfs.path = dir:/var/lib/lxc/{container.vmid}/rootfs",
        f"lxc.uts.name = {container.hostname}",
        f"lxc.namespace.share.net = /run/netns/{container.vmid}",
        f"lxc.cgroup.dir.monitor = lxc.monitor/{container.vmid}",
        f"lxc.cgroup.dir.container = lxc/{container.vmid}",
        "lxc.cgroup.dir.container.inner = ns",
        "lxc.init.cmd = /usr/bin/busybox init",
        "lxc.signal.halt = SIGUSR1",
        "lxc.mount.auto = proc:mixed sys:ro cgroup:mixed:force",
        "lxc.environment = TERM=linux",
        "lxc.autodev = 1",
        "lxc.tty.max = 0",
        "lxc.pty.max = 1024",
        "lxc.console.path = none",
        "lxc.apparmor.profile = unchanged",
        *(f"lxc.mount.entry = {mount} 0 0" for mount in mounts),
    ]
    write_files(folder, {"config": "\n".join(settings) + "\n"})


def make_unprivileged(folder: Path, node_root: Path) -> None:
    """As Proxmox's are by default. It could not mount /sys in a network namespace that is not its own."""
    settings = [line for line in (folder / "config").read_text().splitlines() if "share.net" not in line]
    settings += ["lxc.net.0.type = empty", *(f"lxc.idmap = {kind} 0 100000 65536" for kind in "ug")]
    write_files(folder, {"config": "\n".join(settings) + "\n"})
    write_files(node_root / "etc", dict.fromkeys(("subuid", "subgid"), "root:100000:65536\n"))
    subprocess.run(["chown", "-hR", "100000:100000", folder / "rootfs"], check=True)


def write_cluster_files(node_root: Path, node_name: str) -> None:
    pve = node_root / "etc/pve"
    ids = {str(container.vmid): {"node": node_name, "type": "lxc", "version": 1} for container in CONTAINERS}
    documents = {".vmlist": {"version": 1, "ids": ids}, ".members": {"nodename": node_name, "version": 0}}
    write_files(pve, {name: json.dumps(value) + "\n" for name, value in documents.items()}, mode=0o440)
    (pve / "nodes" / node_name / "lxc").mkdir(parents=True)
    (pve / "local").symlink_to(f"nodes/{node_name}")
    (pve / "lxc").symlink_to(f"nodes/{node_name}/lxc")


def write_pve_config(node_root: Path, container: Container, address: str, gpu_minors: list[int]) -> None:
    devices = [f"/dev/nvidia{minor}" for minor in gpu_minors]
    if devices:
        devices += ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"]
    settings = {
        "arch": "amd64",
        "hostname": container.hostname,
        "memory": 16384,
        "net0": f"name=eth0,bridge=vmbr0,ip={address}/16,type=veth",
        "onboot": int(container.starts_at_boot),
        "ostype": "debian",
        "rootfs": f"local-lvm:vm-{container.vmid}-disk-0,size=32G",
        "swap": 512,
        **{f"dev{number}": device for number, device in enumerate(devices)},
    }
    text = "".join(f"{key}: {value}\n" for key, value in sorted(settings.items()))
    write_files(node_root, {f"etc/pve/lxc/{container.vmid}.conf": text}, mode=0o640)
