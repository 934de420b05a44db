"""This user's crontab."""

from __future__ import annotations

import subprocess

from orchestrator.protocol.errors import OrchestratorError


def _crontab(*arguments: str, text: bytes = b"") -> bytes:
    try:
        done = subprocess.run(["crontab", *arguments], input=text, capture_output=True)
    except FileNotFoundError:
        raise OrchestratorError("The node has no cron.", "Install it there: apt install cron") from None
    # Any other failure to read must not pass for an empty table, which we would then write back.
    if done.returncode and b"no crontab for" not in done.stderr:
        raise OrchestratorError(f"crontab failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def read() -> list[bytes]:
    return _crontab("-l").splitlines()


def write(lines: list[bytes]) -> None:
    if lines:
        _crontab("-", text=b"\n".join([*lines, b""]))
    else:
        _crontab("-r")
