"""The link has no terminal, so any ssh that it starts asks its questions through a small program of ours."""

from __future__ import annotations

import contextlib
import os
import shlex
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator

from orchestrator.protocol.files import write_atomically
from orchestrator.transport.connector import Ask
from orchestrator.transport.session import NO_TERMINAL

# SSH_ASKPASS_PROMPT=none marks a mere notice, such as to touch a hardware key. Left without a password,
# ssh would go on to send empty ones, which get an address banned; so it is ended.
_PROGRAM = f"""
import os, signal, socket, sys
if os.environ.get("SSH_ASKPASS_PROMPT") == "none":
    sys.exit()
link = socket.socket(socket.AF_UNIX)
link.connect(sys.argv[1])
link.sendall(os.fsencode(sys.argv[2]))
link.shutdown(socket.SHUT_WR)
answer = link.makefile("rb").read()
if not answer and "passphrase" not in sys.argv[2]:
    print({NO_TERMINAL!r}, file=sys.stderr, flush=True)
    os.kill(os.getppid(), signal.SIGKILL)
sys.stdout.buffer.write(answer)
sys.exit(not answer)
"""


def is_yes(answer: str | None) -> bool:
    return (answer or "").strip().lower() in ("y", "yes")


def _answer(listener: socket.socket, ask: Ask) -> None:
    with contextlib.suppress(OSError):
        while True:
            with listener.accept()[0] as asker, asker.makefile(errors="replace") as question:
                text = question.read()
                confirming = "(yes/no" in text
                answer = ask(text, not confirming)
                if confirming:
                    answer = "yes" if is_yes(answer) else "no"
                asker.sendall(b"" if answer is None else f"{answer}\n".encode(errors="surrogateescape"))


@contextlib.contextmanager
def environment(ask: Ask) -> Iterator[dict[str, str]]:
    """For a child whose questions go to `ask` during the block."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen()
        command = shlex.join([sys.executable, "-I", "-c", _PROGRAM, f"{folder}/socket"])
        script = f'#!/bin/sh\nexec {command} "$1"\n'.encode()
        write_atomically(f"{folder}/askpass", script, mode=0o700, durable=False)
        threading.Thread(target=_answer, args=(listener, ask), daemon=True).start()
        yield {**os.environ, "SSH_ASKPASS": f"{folder}/askpass", "SSH_ASKPASS_REQUIRE": "force"}
