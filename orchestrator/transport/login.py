"""Logs in through Paramiko: keys that need no question first, then passphrases, then a password."""

from __future__ import annotations

import binascii
import contextlib
import os
from collections.abc import Iterator

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.pkey import UnknownKeyType

from orchestrator.protocol.files import read_bytes
from orchestrator.transport import session
from orchestrator.transport.connector import Ask
from orchestrator.transport.ssh_config import Settings

_TRIES = 3
_UNUSABLE = (ValueError, OSError, UnsupportedAlgorithm, paramiko.SSHException, UnknownKeyType)


def _public_halves(path: str) -> bytes:
    """Bytes that hold the key's public blob. Even an encrypted key's file has it in the clear."""
    found = b""
    for name in (path, f"{path}.pub"):
        with contextlib.suppress(OSError, ValueError):
            text = read_bytes(name)
            body = text.split(b"-----")[2:3] or text.split()[1:2]
            found += binascii.a2b_base64(b"".join(body))
    return found


class Login:
    """Stands where Paramiko expects an authentication strategy."""

    def __init__(self, name: str, settings: Settings, ask: Ask) -> None:
        self._name = name
        self._settings = settings
        self._ask = ask if settings.get("batchmode") != "yes" else lambda question, secret: None
        self._notes: list[str] = []

    def authenticate(self, transport: paramiko.Transport) -> None:
        user, methods, offered = self._settings.user, ["password", "keyboard-interactive"], 0
        agent = self._agent()
        with contextlib.closing(agent):
            keyless = self._settings.get("pubkeyauthentication") in ("no", "false")
            for key in () if keyless else self._keys(list(agent.get_keys())):
                offered += 1
                try:
                    methods = transport.auth_publickey(user, key) or methods
                    break  # accepted, though a second factor may follow
                except paramiko.BadAuthenticationType as refusal:
                    methods = refusal.allowed_types
                    break
                except (paramiko.SSHException, EOFError):
                    if not transport.is_active():
                        if offered == 1:  # too early for MaxAuthTries, so the line was cut
                            raise EOFError from None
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
        usual = os.environ.get("SSH_AUTH_SOCK", "")
        if chosen and chosen != "SSH_AUTH_SOCK":
            os.environ["SSH_AUTH_SOCK"] = "" if chosen == "none" else self._settings.path(chosen)
        try:
            return paramiko.Agent()  # which looks nowhere but in that variable
        finally:
            os.environ["SSH_AUTH_SOCK"] = usual  # the next hop may want it

    def _keys(self, in_agent: list[paramiko.AgentKey]) -> Iterator[paramiko.PKey]:
        locked = []
        wanted = self._settings.node["identity_file"]
        if wanted and not os.path.exists(wanted):
            self._notes.append(f"{wanted} does not exist")
        for path in self._settings.identity_files:
            public = _public_halves(path)
            if held := next((key for key in in_agent if key.blob in public), None):
                in_agent.remove(held)
                yield held
                continue
            if not os.path.exists(path):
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
        self._notes.append(f"the passphrase for {path} was wrong")

    def _converse(self, transport: paramiko.Transport, methods: list[str]) -> None:
        user, asked_for, declined = self._settings.user, [], []
        try:
            transport.auth_none(user)
        except paramiko.BadAuthenticationType as refusal:
            methods = refusal.allowed_types
        except (paramiko.SSHException, EOFError):
            pass

        def answer(question: str, secret: bool) -> str:
            asked_for.append(question)
            reply = self._ask(question, secret)
            if reply is None:
                declined.append(question)
                transport.close()  # an empty answer would count as a failed login
            return reply or ""

        for _ in range(_TRIES):
            if transport.is_authenticated() or declined or not transport.is_active():
                break
            with contextlib.suppress(paramiko.SSHException, EOFError):
                if "password" in methods and self._settings.get("passwordauthentication") != "no":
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
            self._notes.append(session.NO_TERMINAL)
        elif asked_for:
            self._notes.append("it did not take the password")
