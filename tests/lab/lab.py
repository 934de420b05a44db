"""One Proxmox node with four containers, and the ways in which a test can look at it and disturb it."""

import contextlib
import secrets
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Self

import psutil

from tests.lab import root_folders
from tests.lab.accounts import USERS, create_accounts, generate_key
from tests.lab.containers import (
    CONTAINERS,
    create_container,
    make_unprivileged,
    write_cluster_files,
    write_pve_config,
)
from tests.lab.gpus import Stranger, gpu_uuid, show_gpus
from tests.lab.network import Bridge, NetworkNamespace
from tests.lab.node import Node, point_link
from tests.lab.ports import reserve_port
from tests.lab.relay import Relay
from tests.lab.root_folders import LAB_FOLDER, install_stand_in, remove_stand_in, write_files

SSHD_DEFAULTS = {
    "ListenAddress": "127.0.0.1",
    "HostKey": "/etc/ssh/ssh_host_ed25519_key",
    "PermitRootLogin": "yes",
    "StrictModes": "no",
    "UsePAM": "no",
    "AcceptEnv": "LANG LC_*",
    "Subsystem": "sftp internal-sftp",
}
# sshd writes its pid file once it listens, and removes it after it has stopped listening.
RESTART_SSHD = """
wait_until() {
    for _ in $(seq 3000); do test "$@" && return; sleep 0.01; done
    cat /var/sshd.log >&2; exit 1
}
if [ -e /run/sshd.pid ]; then kill "$(cat /run/sshd.pid)"; wait_until ! -e /run/sshd.pid; fi
/usr/sbin/sshd -t && /usr/sbin/sshd -E /var/sshd.log && wait_until -s /run/sshd.pid
"""
MOUNTED_FOLDERS = ("/run", "/dev", "/proc", "/sys", "/usr")


class Lab:
    """Containers 200 and 201 run, 202 is stopped, and 203 runs but has no Python.

    The node and each container have a root folder of their own beneath `folder`. Of this machine they see,
    read-only, /usr, the running venv (less this project), its interpreter, and `extra_folders`.
    The node shares this machine's loopback. Unprivileged containers have no network.
    """

    def __init__(
        self,
        folder: Path,
        *,
        pct_delay: float = 0,
        gpus: int = 0,
        name: str = "pve1",
        network: "Lab | None" = None,
        extra_folders: Sequence[Path] = (),
        unprivileged: bool = False,
    ) -> None:
        self.folder = folder.resolve()
        self.name = name
        self.venv = Path(sys.prefix)
        self.identity_file = self.folder / "id_ed25519"
        self.known_hosts = self.folder / "known_hosts"
        self.password = secrets.token_hex(8)
        self._unique_name = f"pct-lab-{secrets.token_hex(6)}"
        self._node = Node(self.folder, name, self._unique_name)
        self._initial_pct_delay = pct_delay
        self._initial_gpus = gpus
        self._joined_lab = network
        self._unprivileged = unprivileged
        self._bound_folders = [*root_folders.interpreter_folders(), *extra_folders]
        self._addresses: dict[int, str] = {}
        self._strangers: list[Stranger] = []
        self._small_disks: list[tuple[int | None, str]] = []
        self._cron_enabled = False

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            self.port = cleanup.enter_context(reserve_port()).getsockname()[1]
            self.direct_port = cleanup.enter_context(reserve_port()).getsockname()[1]
            self._install(self._connect_containers(cleanup))
            self._node.power_on()
            cleanup.callback(self._node.power_off)
            logins = " ".join(f"{user}:{self.password}" for user in USERS)
            self.on_node(f"printf '%s\\n' {logins} | chpasswd --crypt-method SHA512")
            self._start_services()
            self.relay = cleanup.enter_context(contextlib.closing(Relay(self.port, self.direct_port)))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    # Reaching it

    def node_entry(self) -> dict:
        return {
            "host": "127.0.0.1",
            "user": "root",
            "port": self.port,
            "identity_file": str(self.identity_file),
            "known_hosts": str(self.known_hosts),
        }

    def ssh_argv(self, user: str = "root") -> list[str]:
        """OpenSSH through the relay. The destination comes last: add options before it, a command after."""
        options = [f'UserKnownHostsFile="{self.known_hosts}"', "IdentitiesOnly=yes", "BatchMode=yes"]
        argv = ["ssh", "-F", "/dev/null", "-i", str(self.identity_file), "-p", str(self.port)]
        return [*argv, *(f"-o{option}" for option in options), f"{user}@127.0.0.1"]

    def on_node(self, shell_command: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        """As root, without SSH."""
        return self._node.run("sh", "-c", shell_command, check=check)

    def in_container(
        self, vmid: int, shell_command: str, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """As root, without SSH or pct."""
        return self._node.run("lxc-attach", "-n", str(vmid), "--", "sh", "-c", shell_command, check=check)

    def address(self, vmid: int) -> str:
        return self._addresses[vmid]

    # Looking at it

    def node_path(self, path: str | PurePosixPath) -> Path:
        root = self._node.live_root if self._is_mounted(None, path) else self._node.root
        return root / str(path).lstrip("/")

    def container_path(self, vmid: int, path: str | PurePosixPath) -> Path:
        """Works for a stopped container too, except beneath a mount such as /run."""
        root = self._container_root(vmid)
        if self._is_mounted(vmid, path):
            root = self.folder / f"live-{vmid}"
            init = min(self._node.processes(f"lxc/{vmid}"), key=psutil.Process.create_time)
            point_link(root, f"/proc/{init.pid}/root")
        return root / str(path).lstrip("/")

    def processes(self) -> list[psutil.Process]:
        """Those of the node and its containers, under this machine's pids."""
        return self._node.processes()

    def command_lines(self) -> dict[psutil.Process, list[str]]:
        found = {}
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                found[process] = process.cmdline()
        return found

    def pct_calls(self) -> int:
        return (self._node.root / LAB_FOLDER / "pct-calls").stat().st_size

    # Changing it

    def start_container(self, vmid: int) -> None:
        self._node.run("lxc-start", "-n", str(vmid))

    def stop_container(self, vmid: int) -> None:
        """Kill everything in it at once."""
        monitor = self._node.processes(f"lxc.monitor/{vmid}")
        self._node.run("lxc-stop", "-n", str(vmid), "--kill")
        psutil.wait_procs(monitor)

    def reboot(self) -> None:
        """A power cut. Small disks are gone afterwards, and the containers are as at the first boot."""
        self._node.power_off()
        self._small_disks.clear()
        self._strangers.clear()
        self._publish_gpus()
        self._node.power_on()
        self._start_services()

    def set_pct_delay(self, seconds: float) -> None:
        write_files(self._node.root / LAB_FOLDER, {"pct-delay": f"{seconds:g}\n"})

    @contextlib.contextmanager
    def without_pct(self) -> Iterator[None]:
        remove_stand_in(self._node.root, "pct")
        try:
            yield
        finally:
            install_stand_in(self._node.root, "pct")

    def mount_small_disk(self, vmid: int | None, path: str, megabytes: int) -> None:
        """A tmpfs to fill, on the node when `vmid` is None. It lasts until that machine stops."""
        folder = shlex.quote(str(path))
        command = f"mkdir -p {folder} && mount -t tmpfs -o size={megabytes}m small-disk {folder}"
        if vmid is None:
            self.on_node(command)
        else:
            self.in_container(vmid, command)
        self._small_disks.append((vmid, str(path)))

    def reconfigure_sshd(self, **options: object) -> None:
        """Restart sshd with these sshd_config options over the defaults. Open connections live on."""
        self._write_sshd_config(options)
        self.on_node(RESTART_SSHD)

    def start_cron(self) -> None:
        """It starts again after a reboot."""
        if not self._cron_enabled:
            self._cron_enabled = True
            self._node.run("cron")

    def set_gpus(self, count: int, visible: dict[int, list[int]] | None = None) -> None:
        """Every container sees all cards, or, when `visible` is given, only those that it lists."""
        self.gpu_uuids = [gpu_uuid(self.name, index) for index in range(count)]
        self._visible_gpus = {
            container.vmid: list(range(count)) if visible is None else visible.get(container.vmid, [])
            for container in CONTAINERS
        }
        self._publish_gpus()

    @contextlib.contextmanager
    def occupy_gpu(self, index: int, megabytes: int, vmid: int | None = None) -> Iterator[None]:
        """A process holds memory on this card: a new one on the node, or the first of a container."""
        start = f"lxc-info -n {vmid} -pH" if vmid else "sleep infinity >/dev/null 2>&1 & echo $!"
        pid = int(self.on_node(start).stdout)
        stranger = Stranger(self.gpu_uuids[index], pid, megabytes)
        self._strangers.append(stranger)
        self._publish_gpus()
        try:
            yield
        finally:
            if stranger in self._strangers:
                if vmid is None:
                    self.on_node(f"kill {pid}")
                self._strangers.remove(stranger)
                self._publish_gpus()

    # Building it

    def _connect_containers(self, cleanup: contextlib.ExitStack) -> dict[int, NetworkNamespace]:
        if self._joined_lab:
            self._bridge = self._joined_lab._bridge
        else:
            self._bridge = cleanup.enter_context(contextlib.closing(Bridge()))
        namespaces = {}
        for container in CONTAINERS:
            namespaces[container.vmid] = cleanup.enter_context(contextlib.closing(NetworkNamespace()))
            self._addresses[container.vmid] = self._bridge.connect(namespaces[container.vmid])
        return namespaces

    def _install(self, namespaces: dict[int, NetworkNamespace]) -> None:
        root = self._node.root
        root_folders.make_root_folder(root, self.name, "127.0.1.1")
        root_folders.make_usr_layer(self.folder / "layers/usr", with_python=True)
        root_folders.make_usr_layer(self.folder / "layers/usr-without-python", with_python=False)
        root_folders.make_venv_layer(self.folder / "layers/venv")
        self._write_mounts(namespaces)

        create_accounts(root, generate_key(self.identity_file))
        self._write_sshd_config({})
        host_key = generate_key(self.node_path(SSHD_DEFAULTS["HostKey"]))
        self.known_hosts.write_text(
            "".join(f"[127.0.0.1]:{port} {host_key}" for port in (self.port, self.direct_port))
        )

        # LXC names its control sockets after this path, and labs share the namespace that holds them.
        write_files(root, {"etc/lxc/lxc.conf": f"lxc.lxcpath = /var/lib/{self._unique_name}\n"})
        (root / "var/lib" / self._unique_name).symlink_to("lxc")
        for container in CONTAINERS:
            folder = self._container_root(container.vmid).parent
            create_container(
                container, folder, self.address(container.vmid), [*self._bound_folders, self.venv]
            )
            if self._unprivileged:
                make_unprivileged(folder, root)
        write_cluster_files(root, self.name)
        install_stand_in(root, "pct")
        write_files(root / LAB_FOLDER, {"pct-calls": ""}, mode=0o666)
        self.set_pct_delay(self._initial_pct_delay)
        self.set_gpus(self._initial_gpus)

    def _write_mounts(self, namespaces: dict[int, NetworkNamespace]) -> None:
        mount = ["mount", "--no-canonicalize", "-o", "X-mount.mkdir,ro"]
        commands = [[*mount, "--bind", str(folder), f"node{folder}"] for folder in self._bound_folders]
        venv_layers = f"lowerdir=layers/venv:{self.venv}"
        commands.append([*mount, "-t", "overlay", "-o", venv_layers, "venv", f"node{self.venv}"])
        for vmid, namespace in namespaces.items():
            commands.append(["touch", f"node/run/netns/{vmid}"])
            commands.append(
                ["mount", "--no-canonicalize", "--bind", namespace.path, f"node/run/netns/{vmid}"]
            )
        write_files(self.folder, {"mounts.sh": "".join(shlex.join(command) + "\n" for command in commands)})

    def _write_sshd_config(self, options: dict[str, object]) -> None:
        settings = {"Port": self.direct_port, **SSHD_DEFAULTS, **options}
        text = "".join(f"{key} {value}\n" for key, value in settings.items())
        write_files(self._node.root, {"etc/ssh/sshd_config": text})

    def _start_services(self) -> None:
        for container in CONTAINERS:
            if container.starts_at_boot:
                self.start_container(container.vmid)
        self.on_node(RESTART_SSHD)
        if self._cron_enabled:
            self._node.run("cron")

    def _publish_gpus(self) -> None:
        show_gpus(self._node.root, self.gpu_uuids, self._strangers, sees_strangers=True)
        for container in CONTAINERS:
            indexes = self._visible_gpus[container.vmid]
            uuids = [self.gpu_uuids[index] for index in indexes]
            show_gpus(self._container_root(container.vmid), uuids, self._strangers, sees_strangers=False)
            write_pve_config(self._node.root, container, self.address(container.vmid), indexes)

    def _container_root(self, vmid: int) -> Path:
        return self._node.root / f"var/lib/lxc/{vmid}/rootfs"

    def _is_mounted(self, vmid: int | None, path: str | PurePosixPath) -> bool:
        disks = [folder for owner, folder in self._small_disks if owner == vmid]
        return any(PurePosixPath(path).is_relative_to(folder) for folder in (*MOUNTED_FOLDERS, *disks))
