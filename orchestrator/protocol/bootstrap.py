"""The first code to run on the far side. It unpacks the agents if this version is new there, and starts one.

It may arrive on stdin as text, so it imports nothing of ours until the end.
"""

from __future__ import annotations

import os
import sys

MARKER = b"pct-orchestrator:"


def say(word: bytes) -> None:
    # The line break parts this from whatever a login script printed.
    os.write(1, b"\n" + MARKER + word + b"\n")


def receive(folder: str) -> None:
    import shutil
    import tempfile
    import zipfile

    say(b"send")
    archive = sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    staging = tempfile.mkdtemp(dir=os.path.dirname(folder))
    try:
        with open(os.path.join(staging, "agents.zip"), "w+b") as file:
            file.write(archive)
            # Unpacked, so that Python keeps the compiled modules between starts.
            zipfile.ZipFile(file).extractall(staging)
        os.rename(staging, folder)
    except OSError:
        shutil.rmtree(staging)
        if not os.path.isdir(folder):  # otherwise another connection won the race
            raise


def main(role: str, version: str, home: str, *more: str) -> None:
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit("python3 is too old: " + sys.version.split()[0])
    home = os.path.expanduser(home)
    folder = os.path.join(home, "agents", version)
    try:
        os.makedirs(home, 0o700, exist_ok=True)
        if not os.path.isdir(folder):
            receive(folder)
    except OSError as error:
        sys.exit(f"cannot write to {home}: {error.strerror}")
    sys.path.insert(0, folder)
    from orchestrator.agent.main import serve

    say(b"ready")
    serve(role, home, *more)


if __name__ == "__main__":
    main(*sys.argv[1:])
