"""The process that answers source queries, one JSON line for another, under the environment's Python."""

from __future__ import annotations

import contextlib
import gc
import json
import resource
import socket
import sys
import warnings
from typing import Any, Callable

from orchestrator.agent.container.sources.environment import installation_stamp, package_versions
from orchestrator.agent.container.sources.explain import explain
from orchestrator.agent.container.sources.grep import grep
from orchestrator.agent.container.sources.index import Indexes
from orchestrator.agent.container.sources.locate import locate
from orchestrator.agent.container.sources.show import show
from orchestrator.protocol.errors import to_wire

IDLE_SECONDS = 900
MAX_RESIDENT_BYTES = 56 * 1000 * 1000
PACKAGE_QUERIES: dict[str, Callable[..., dict[str, Any]]] = {
    "grep": grep,
    "show": show,
    "locate": locate,
    "explain": explain,
}


def serve(descriptor: int, cache_dir: str) -> None:
    # Parsing other people's code and patterns warns about their style.
    warnings.simplefilter("ignore")
    # Syntax trees set off many useless collections; one after each reply is off the user's clock.
    gc.disable()
    indexes = Indexes(cache_dir)
    installation = installation_stamp()
    with socket.socket(fileno=descriptor) as agent, contextlib.suppress(socket.timeout, ConnectionError):
        agent.settimeout(IDLE_SECONDS)
        for number, line in enumerate(agent.makefile("rb")):
            # Import paths and hooks are set up once, at start-up: only a new process sees new ones.
            if number and installation != installation_stamp():
                return
            agent.sendall(json.dumps(_answer(indexes, *json.loads(line))).encode() + b"\n")
            gc.collect(0)
            if _resident_bytes() > MAX_RESIDENT_BYTES:
                return


def _answer(indexes: Indexes, query: str, *arguments: Any) -> dict[str, Any]:
    try:
        if query == "package_versions":
            return {"result": package_versions()}
        return {"result": PACKAGE_QUERIES[query](indexes, *arguments)}
    except Exception as error:
        return {"error": to_wire(error)}


def _resident_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * resource.getpagesize()
