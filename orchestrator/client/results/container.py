"""One container's agent, for work that asks it many things. What comes back is not trusted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from orchestrator.client.links import Links
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.records import Place

Question = tuple[dict[str, Any], bytes]


class Container(NamedTuple):
    links: Links
    node: str
    place: Place

    def ask(self, op: str, **args: object) -> Reply:
        return self.links.call(self.node, "container.call", {"place": self.place, "op": op, "args": args})

    def ask_each(self, op: str, questions: Iterable[Question], **shared: object) -> Iterator[Reply]:
        requests = (
            ("container.call", {"place": self.place, "op": op, "args": {**shared, **args}}, payload)
            for args, payload in questions
        )
        return self.links.pipeline(self.node, requests)
