"""The system's ssh as the client, for what Paramiko cannot do: certificates, hardware keys, Kerberos."""

from __future__ import annotations

import contextlib
import os
import shlex
import socket
import sys
import tempfile
import threading

from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.shipping import ProcessStream
from orchestrator.transport import session, ssh_config
from orchestrator.transport.connector import Ask
from orchestrator.transport.session import CONNECT_SECONDS, Channel
from orchestrator.transport.ssh_config import Settings

# The link has no terminal, so ssh hands its questions to this program, which hands them to us.
_ASKPASS = """
import socket, sys
link = socket.socket(socket.AF_UNIX)
link.connect(sys.argv[1])
link.sendall(sys.argv[2].encode())
link.shutdown(socket.SHUT_WR)
answer = link.makefile().read()
print(answer, end="")
sys.exit(not answer)
"""
_LOGGED_IN = b"logged-in"


def _answer_questions(listener: socket.socket, ask: Ask) -> None:
    with contextlib.suppress(OSError, EOFError):
        while True:
            with listener.accept()[0] as asker, asker.makefile(errors="replace") as question:
                text = question.read()
                confirming = "(yes/no" in text
                answer = ask(text, not confirming)
                if confirming:
                    answer = "yes" if (answer or "").strip().lower() in ("y", "yes") else "no"
                asker.sendall(b"" if answer is None else answer.encode() + b"\n")


def _failure(name: str, settings: Settings, said: str) -> OrchestratorError:
    last = said.splitlines()[-1].rstrip(".") if said else "ssh gave no reason"
    if "IDENTIFICATION HAS CHANGED" in said or "REVOKED" in said:
        return session.changed_host(name, settings)
    if "Host key verification failed" in said:
        return session.unknown_host(name)
    if "Permission denied" in said or "authentication failures" in said:
        return session.login_refused(name, settings, last)
    return session.unreachable(name, settings, last)


def open_command(name: str, settings: Settings, command: str, ask: Ask) -> Channel:
    options = {
        "StrictHostKeyChecking": "ask",
        "ConnectTimeout": settings.get("connecttimeout") or f"{CONNECT_SECONDS:.0f}",
        "ClearAllForwardings": "yes",
        "ForwardAgent": "no",
        "ForwardX11": "no",
        "RemoteCommand": "none",
        "ControlMaster": "no",
    }
    argv = [
        "ssh",
        "-T",
        *(f"-o{key}={value}" for key, value in options.items()),
        *ssh_config.arguments(settings.node),
    ]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen()
        with open(os.open(f"{folder}/askpass", os.O_WRONLY | os.O_CREAT, 0o700), "w") as script:
            script.write(
                f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", "-c", _ASKPASS, f"{folder}/socket"])} "$1"\n'
            )
        threading.Thread(target=_answer_questions, args=(listener, ask), daemon=True).start()
        env = {**os.environ, "SSH_ASKPASS": f"{folder}/askpass", "SSH_ASKPASS_REQUIRE": "force"}
        stream = ProcessStream([*argv, f"echo {_LOGGED_IN.decode()}; {command}"], env)
        heard = b""
        while _LOGGED_IN not in heard:
            part = stream.recv(4096)
            if not part:
                raise _failure(name, settings, stream.complaint())
            heard = heard[-len(_LOGGED_IN) :] + part
        return stream
