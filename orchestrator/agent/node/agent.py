"""The node agent: answers one link, and keeps nothing that the node's files do not have."""

from __future__ import annotations

import os

from orchestrator.agent.node.node import Node
from orchestrator.agent.serving import serve_stdio


def main(home: str, *expected_vmids: str) -> None:
    os.chdir("/")
    node = Node(home)
    for vmid in expected_vmids:  # `pct` starts while the first request is still on its way
        node.containers.prepare(int(vmid))
    node.revive()
    serve_stdio("orchestrator.agent.node.ops", node)
