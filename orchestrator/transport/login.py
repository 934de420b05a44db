"""Logs in through Paramiko as ssh would: keys that need no question first, then passphrases, then a password."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm

from orchestrator.protocol.files import read_bytes
from orchestrator.transport import session
from orchestrator.transport.connector import Ask
from orchestrator.transport.ssh_config import Settings

_TRIES = 3
_UNUSABLE = (ValueError, OSError, UnsupportedAlgorithm, paramiko.SSHException, paramiko.UnknownKeyType)


class Login:
    """Stands where Paramiko expects an authentication strategy."""

    def __init__(self, name: str, settings: Settings, ask: Ask) -> None:
        self._name = name
        self._settings = settings
        self._ask = ask
        self._notes: list[str] = []

    def authenticate(self, transport: paramiko.Transport) -> None:
        user, methods, offered = self._settings.user, ["password", "keyboard-interactive"], 0
        agent = self._agent()
        with contextlib.closing(agent):
            for key in self._keys(list(agent.get_keys())):
                offered += 1
                try:
                    methods = transport.auth_publickey(user, key) or methods
                    break  # accepted, though a second factor may follow
                except paramiko.BadAuthenticationType as refusal:
                    methods = refusal.allowed_types
                    break
                except (paramiko.SSHException, EOFError):
                    if not transport.is_active():
                        self._notes.append("it allows no more tries; set IdentitiesOnly or `identity_file`")
                        break
        if transport.is_active() and not transport.is_authenticated():
            self._converse(transport, methods)
        if not transport.is_authenticated():
            tried = f"it took none of the keys offered: {offered}" if offered else "no key could be offered"
            raise session.login_refused(
                self._name, self._settings, "; ".join(dict.fromkeys([tried, *self._notes]))
            )

    def _agent(self) -> paramiko.Agent:
        chosen = self._settings.get("identityagent")
        if chosen and chosen != "SSH_AUTH_SOCK":
            os.environ["SSH_AUTH_SOCK"] = "" if chosen == "none" else self._settings.path(chosen)
        return paramiko.Agent()

    def _keys(self, in_agent: list[paramiko.AgentKey]) -> Iterator[paramiko.PKey]:
        locked = []
        wanted = self._settings.node["identity_file"]
        if wanted and not os.path.exists(wanted):
            self._notes.append(f"{wanted} does not exist")
        for path in filter(os.path.isfile, self._settings.identity_files):
            public = b"".join(read_bytes(name) for name in (path, f"{path}.pub") if os.access(name, os.R_OK))
            held = next((key for key in in_agent if key.get_base64().encode() in public), None)
            if held:
                in_agent.remove(held)
                yield held
                continue
            try:
                yield paramiko.PKey.from_path(path)
            except TypeError:  # how the library says that a key is encrypted
                locked.append(path)
            except _UNUSABLE:
                self._notes.append(f"{path} is not a key that Paramiko can use; try `client: openssh`")
        if self._settings.get("identitiesonly") != "yes":
            yield from in_agent
        for path in locked:
            yield from self._unlocked(path)

    def _unlocked(self, path: str) -> Iterator[paramiko.PKey]:
        for _ in range(_TRIES):
            passphrase = self._ask(f"Passphrase for {path}: ", True)
            if not passphrase:
                self._notes.append(f"{path} needs a passphrase: use a terminal, or `ssh-add`")
                return
            try:
                key = paramiko.PKey.from_path(path, passphrase.encode())  # type: ignore[arg-type]
            except _UNUSABLE:
                continue
            yield key
            return

    def _converse(self, transport: paramiko.Transport, methods: list[str]) -> None:
        user, declined = self._settings.user, []
        try:
            transport.auth_none(user)
        except paramiko.BadAuthenticationType as refusal:
            methods = refusal.allowed_types
        except (paramiko.SSHException, EOFError):
            pass

        def answer(question: str, secret: bool) -> str:
            reply = self._ask(question, secret)
            if reply is None:
                declined.append(question)
            return reply or ""

        for _ in range(_TRIES):
            if transport.is_authenticated() or declined or not transport.is_active():
                break
            with contextlib.suppress(paramiko.SSHException, EOFError):
                if "password" in methods:
                    password = answer(f"Password of {user} on {self._name}: ", True)
                    if not declined:
                        methods = transport.auth_password(user, password, fallback=False) or methods
                elif "keyboard-interactive" in methods:
                    transport.auth_interactive(
                        user,
                        lambda _title, _text, asked: [
                            answer(f"({self._name}) {q}", not echo) for q, echo in asked
                        ],
                    )
        if declined:
            self._notes.append("a password can be given only on a terminal")
