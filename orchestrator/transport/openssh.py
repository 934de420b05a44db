"""The system's ssh as the client, for what Paramiko cannot do: certificates, hardware keys, Kerberos."""

from __future__ import annotations

import contextlib
import re
import threading
import time

from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.shipping import ProcessStream
from orchestrator.transport import askpass, host_keys, session, ssh_config
from orchestrator.transport.connector import Ask
from orchestrator.transport.session import Channel
from orchestrator.transport.ssh_config import Settings

_LOGGED_IN = b"pct-orchestrator:logged-in"
_ONLY_OPENSSH = ("certificatefile", "knownhostscommand", "pkcs11provider", "revokedhostkeys")
_OPTIONS = {
    "StrictHostKeyChecking": "ask",
    "NoHostAuthenticationForLocalhost": "no",
    "LogLevel": "INFO",  # a failure is known by its words
    "ClearAllForwardings": "yes",
    "ForwardAgent": "no",
    "ForwardX11": "no",
    "RemoteCommand": "none",
    "ControlMaster": "no",
}


def is_needed(settings: Settings) -> bool:
    """Whether the way to a node has something that Paramiko would ignore or fail on."""
    return any(
        any(map(hop.get, _ONLY_OPENSSH))
        or any(key.marker == "@cert-authority" for key in host_keys.known(hop))
        for hop in (*settings.jumps(), settings)
    )


def _failure(name: str, settings: Settings, said: str) -> OrchestratorError:
    lines = [line.strip().rstrip(".") for line in said.splitlines() if line.strip()] or ["ssh gave no reason"]
    if "IDENTIFICATION HAS CHANGED" in said or "REVOKED" in said or "revoked by file" in said:
        for hop in settings.jumps():
            if f"key for {hop.known_as} " in said:
                return session.changed_host(session.jump_name(hop), hop)
        return session.changed_host(name, settings)
    if "Host key verification failed" in said:
        return session.unknown_host(name)
    for line in lines:
        if re.search(r"Permission denied \(|authentication failures", line) or session.NO_TERMINAL in line:
            return session.login_refused(name, settings, line)
    # After a jump host's or a proxy's own complaint, ssh adds only that the connection closed.
    causes = [line for line in lines if not re.search("UNKNOWN port|kex_exchange|stdio forwarding", line)]
    return session.unreachable(name, settings, (causes or lines)[-1])


class _Login:
    """Waits for ssh to get in. The time that someone takes to answer does not count against it."""

    def __init__(self, name: str, settings: Settings, ask: Ask) -> None:
        self._name = name
        self._settings = settings
        self._ask = ask
        self._deadline = time.monotonic() + session.START_SECONDS
        self._over = threading.Event()
        self._entered = False

    def ask(self, question: str, secret: bool) -> str | None:
        self._deadline = float("inf")
        answer = self._ask(question, secret)
        self._deadline = time.monotonic() + session.START_SECONDS
        if not secret and askpass.is_yes(answer):
            with contextlib.suppress(OSError):  # ssh gets in without recording it
                host_keys.make_room(self._settings)
        return answer

    def _listen(self, stream: ProcessStream) -> None:
        heard = b""
        while _LOGGED_IN not in heard and (part := stream.recv(1)):  # what follows is not ours to read
            heard = heard[-len(_LOGGED_IN) :] + part
        self._entered = _LOGGED_IN in heard
        self._over.set()

    def complete(self, stream: ProcessStream) -> None:
        threading.Thread(target=self._listen, args=(stream,), daemon=True).start()
        while not self._over.wait(0.5) and time.monotonic() < self._deadline:
            pass
        if self._entered:
            return
        ended, said = self._over.is_set(), stream.complaint()
        stream.close()
        raise _failure(self._name, self._settings, said) if ended else session.no_agent(self._name, said)


def open_command(name: str, settings: Settings, command: str, ask: Ask) -> Channel:
    options = {**_OPTIONS, "ConnectTimeout": f"{session.connect_seconds(settings):.0f}"}
    argv = [
        "ssh",
        "-T",
        *(f"-o{key}={value}" for key, value in options.items()),
        f"-o{ssh_config.known_hosts_option(settings.known_hosts)}",
        *ssh_config.arguments(settings.node),
        f"echo {_LOGGED_IN.decode()}; {command}",
    ]
    login = _Login(name, settings, ask)
    with askpass.environment(login.ask) as env:
        stream = ProcessStream(argv, env)
        login.complete(stream)
    return stream
