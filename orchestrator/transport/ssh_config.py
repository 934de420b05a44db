"""A node's SSH settings, resolved by `ssh -G`: Paramiko's parser ignores `Include` and misreads `Match`."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import socket
import subprocess

from orchestrator.protocol.endpoints import Endpoint, endpoint
from orchestrator.protocol.errors import OrchestratorError, UsageError


def _config_file(node: Endpoint) -> str | None:
    """ssh looks in the account's home, whatever $HOME says. Everything else of ours follows $HOME."""
    own = os.path.expanduser("~/.ssh/config")
    moved = os.path.expanduser("~") != pwd.getpwuid(os.getuid()).pw_dir
    return node["ssh_config"] or (own if moved and os.path.exists(own) else None)


def known_hosts_option(paths: list[str]) -> str:
    escaped = (re.sub(r'["\\]', r"\\\g<0>", path).replace("%", "%%") for path in paths)
    return "UserKnownHostsFile=" + " ".join(f'"{path}"' for path in escaped)


def arguments(node: Endpoint) -> list[str]:
    """For `ssh`, ending with the destination."""
    options = {
        "-F": _config_file(node),
        "-l": node["user"],
        "-p": node["port"],
        "-i": node["identity_file"],
    }
    return [
        *(word for flag, value in options.items() if value for word in (flag, str(value))),
        "--",
        node["host"] or "",
    ]


def _stamps(paths: list[str]) -> list[int]:
    stamps = []
    for path in paths:
        stamps.append(0)
        with contextlib.suppress(OSError):
            stamps[-1] = os.stat(path).st_mtime_ns
    return stamps


class Settings:
    def __init__(self, node: Endpoint) -> None:
        self.node = node
        self._values, files = self._ask_ssh()
        # With their folders, since a new file may match an `Include`.
        self._watched = [*files, *map(os.path.dirname, files), os.path.expanduser("~/.ssh/config")]
        self._stamps = _stamps(self._watched)
        self.hostname, self.user, self.port = self.get("hostname"), self.get("user"), int(self.get("port"))
        plain = self.hostname if self.port == 22 else f"[{self.hostname}]:{self.port}"
        self.known_as = self.get("hostkeyalias") or plain
        self.known_hosts = [node["known_hosts"]] if node["known_hosts"] else self._files("userknownhostsfile")
        self.shared_known_hosts = self._files("globalknownhostsfile")
        self.identity_files = [self.path(path) for path in self._values.get("identityfile", [])]

    def _ask_ssh(self) -> tuple[dict[str, list[str]], list[str]]:
        try:
            done = subprocess.run(
                ["ssh", "-vG", *arguments(self.node)], capture_output=True, text=True, errors="replace"
            )
        except FileNotFoundError:
            raise OrchestratorError(
                "There is no `ssh` on this machine.", "Install the OpenSSH client."
            ) from None
        if done.returncode:
            said = [line for line in done.stderr.splitlines() if not line.startswith(("debug", "OpenSSH"))]
            raise UsageError(
                f"ssh rejects the settings for {self.node['host']}: {' '.join(said)}", "Correct them."
            )
        values: dict[str, list[str]] = {}
        for line in done.stdout.splitlines():
            key, _, value = line.partition(" ")
            values.setdefault(key, []).append(value)
        return values, re.findall(r"Reading configuration data (.*?)\r?$", done.stderr, re.MULTILINE)

    def get(self, key: str) -> str:
        value = self._values.get(key, [""])[0]
        return "" if value == "none" and key != "identityagent" else value

    def _files(self, key: str) -> list[str]:
        """ssh lists them expanded and unquoted, so a space parts two only where a full path follows."""
        account = f"{pwd.getpwuid(os.getuid()).pw_dir}/.ssh/"
        return [
            os.path.expanduser(f"~/.ssh/{path.removeprefix(account)}" if path.startswith(account) else path)
            for path in re.split(" (?=[/~])", self.get(key) or os.devnull)
        ]

    def expand(self, text: str) -> str:
        """Fills in ssh_config's tokens."""
        tokens = {
            "%": "%",
            "h": self.hostname,
            "p": str(self.port),
            "r": self.user,
            "n": self.node["host"] or "",
            "k": self.get("hostkeyalias") or self.node["host"] or "",
            "i": str(os.getuid()),
            "L": socket.gethostname().partition(".")[0],
            "d": os.path.expanduser("~"),
            "u": pwd.getpwuid(os.getuid()).pw_name,
            "l": socket.gethostname(),
        }
        return re.sub("%(.)", lambda found: tokens.get(found[1], found[0]), text)

    def path(self, text: str) -> str:
        return os.path.expanduser(os.path.expandvars(self.expand(text)))

    def jumps(self) -> list[Settings]:
        """The hosts to pass through, nearest first."""
        hops = []
        for hop in filter(None, self.expand(self.get("proxyjump")).split(",")):
            user, _, address = hop.removeprefix("ssh://").rpartition("@")
            host, port = re.split(r":(?=\d+$)|$", address)[:2]  # ssh puts any numeric address in brackets
            node = endpoint(host.strip("[]"))
            node.update(
                {"user": user or None, "port": int(port or 0) or None, "ssh_config": self.node["ssh_config"]}
            )
            hops.append(Settings(node))
        return hops

    def is_current(self) -> bool:
        """Whether the SSH configuration still resolves to the same. It asks ssh only if a file changed."""
        if (stamps := _stamps(self._watched)) != self._stamps:
            self._stamps = stamps
            with contextlib.suppress(OrchestratorError):
                return self._ask_ssh()[0] == self._values
            return False
        return True
