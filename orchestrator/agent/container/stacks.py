"""The stack of every thread of a live job."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time

from orchestrator.agent.container import processes
from orchestrator.agent.container.folder import RunFolder
from orchestrator.agent.container.lines import read_at
from orchestrator.protocol.files import locked, read_bytes, size_of

HOOK_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "hook")
_MAX_BYTES = 1 << 20
_MAX_PROCESSES = 128


def _has_hook(pid: int, folder: RunFolder) -> bool:
    caught = re.search(rb"SigCgt:\s*(\w+)", read_bytes(f"/proc/{pid}/status"))
    return bool(caught and int(caught[1], 16) >> (signal.SIGURG - 1) & 1) and any(
        os.path.realpath(f"/proc/{pid}/fd/{number}") == os.path.realpath(folder.stack_dumps)
        for number in os.listdir(f"/proc/{pid}/fd")
    )


def _from_hook(pid: int, folder: RunFolder) -> str:
    os.truncate(folder.stack_dumps, 0)
    processes.send(pid, signal.SIGURG)
    size, deadline = 0, time.monotonic() + 2
    while time.monotonic() < deadline:
        time.sleep(0.03)
        size, before = size_of(folder.stack_dumps), size
        if size and size == before:
            break
    return read_at(folder.stack_dumps, 0, _MAX_BYTES).decode(errors="replace")


def _from_py_spy(pid: int, py_spy: str) -> str:
    with contextlib.suppress(subprocess.TimeoutExpired):
        argv = [py_spy, "dump", "--nonblocking", "--full-filenames", "--pid", str(pid)]
        done = subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=5)
        if done.returncode == 0:
            return done.stdout.partition("\n\n")[2]
    return ""


def capture(folder: RunFolder, path: str) -> str:
    """Uses py-spy if it is on `path` and may attach, else the hook that each Python of the job loaded."""
    py_spy, sections = shutil.which("py-spy", path=path), []
    with locked(folder.stack_dumps):
        for process in processes.of_run(folder.id)[:_MAX_PROCESSES]:
            with contextlib.suppress(OSError):
                hooked = _has_hook(process.pid, folder)
                if not hooked and "python" not in os.path.basename(os.readlink(f"/proc/{process.pid}/exe")):
                    continue
                text = _from_py_spy(process.pid, py_spy) if py_spy else ""
                if hooked and not text:
                    text = _from_hook(process.pid, folder)
                text = text or (
                    "No stacks: this Python ignores PYTHONPATH (-I, -E, -S), or did not answer. Try py-spy."
                )
                sections.append(f"Process {process.pid}: {process.name}\n{text.strip()}\n")
    return "\n".join(sections)[:_MAX_BYTES]
