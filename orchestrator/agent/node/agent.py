"""The node agent: answers one link, and keeps nothing that the node's files do not have."""

from __future__ import annotations

import os

from orchestrator.agent.node.node import Node
from orchestrator.agent.serving import serve_stdio


def main(home: str) -> None:
    os.chdir("/")
    node = Node(home)
    node.revive()
    serve_stdio("orchestrator.agent.node.ops", node)
