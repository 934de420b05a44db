"""A bridge and its guests, all in network namespaces of their own."""

import itertools
import os
import subprocess

from tests.lab.requirements import SYSTEM_PATH


class NetworkNamespace:
    """Lives as long as our descriptor of it, so nothing is left behind on the machine."""

    def __init__(self) -> None:
        holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; read _"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        with holder:
            holder.stdout.readline()
            self._descriptor = os.open(f"/proc/{holder.pid}/ns/net", os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"

    def ip(self, *commands: str) -> None:
        subprocess.run(
            ["nsenter", f"--net={self.path}", "ip", "-batch", "-"],
            input="\n".join(commands) + "\n",
            text=True,
            check=True,
            env={"PATH": SYSTEM_PATH},
        )

    def close(self) -> None:
        os.close(self._descriptor)


class Bridge(NetworkNamespace):
    def __init__(self) -> None:
        super().__init__()
        self._numbers = itertools.count(1)
        self.ip("link add name bridge0 up type bridge")

    def connect(self, guest: NetworkNamespace) -> str:
        """Give the guest an eth0 on this bridge, and return its address."""
        number = next(self._numbers)
        address = f"10.77.{number // 200}.{number % 200 + 1}"
        self.ip(f"link add name veth{number} master bridge0 up type veth peer name eth0 netns {guest.path}")
        guest.ip("link set lo up", f"address add {address}/16 dev eth0", "link set eth0 up")
        return address
