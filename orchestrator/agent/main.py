"""Entry point of every process on the far side. Run as a script, its first argument is the role."""

from __future__ import annotations

import contextlib
import fcntl
import importlib
import os
import sys

CODE_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_ROLES = {
    "node": "node.agent",
    "container": "container.agent",
    "scheduler": "node.daemon",
    "fire": "node.schedules",
    "supervisor": "container.supervisor.nursery",
}


def command(role: str, *arguments: str) -> list[str]:
    from orchestrator.protocol.shipping import PYTHON_FLAGS

    return [sys.executable, *PYTHON_FLAGS, os.path.abspath(__file__), role, *arguments]


def serve(role: str, *arguments: str) -> None:
    # Keeps `gc` from this version, also in another container that shares this home.
    with contextlib.suppress(OSError):
        fcntl.flock(os.open(CODE_ROOT, os.O_RDONLY), fcntl.LOCK_SH)
    importlib.import_module(f"orchestrator.agent.{_ROLES[role]}").main(*arguments)


if __name__ == "__main__":
    sys.path.insert(0, CODE_ROOT)
    serve(*sys.argv[1:])
