"""What RUN means on a command line: an id, a unique prefix, a name, or `last`."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

from orchestrator.protocol.errors import NotFound, OrchestratorError, UsageError
from orchestrator.protocol.records import Identity
from orchestrator.protocol.views import Run

Kind = Literal["run", "trial", "sweep", "playbook"]
RUNS: list[Kind] = ["run", "trial"]
ANYTHING: list[Kind] = ["run", "trial", "sweep", "playbook"]


class Who(TypedDict):
    owner: str
    project: str


class _Match(TypedDict):
    id: str
    kind: Kind
    rank: int  # 0 for an id, 1 for a name or `last`, 2 for a prefix
    created: float


class Match(_Match, total=False):
    """With the thing itself as it is now, if that was asked for: it saves a round trip."""

    run: Run
    sweep: dict[str, Any]  # this node's share


def check_owner(item: Identity, who: Who, any_owner: bool) -> None:
    if item["owner"] != who["owner"] and not any_owner:
        raise OrchestratorError(
            f"{item['id']} belongs to {item['owner']}.", "If you are sure, add --any-owner."
        )


def choose(matches: list[Match], reference: str, noun: str = "run") -> Match:
    """The one that is meant, among the matches of one node or of several."""
    if not matches:
        if reference == "last":
            raise NotFound(
                f"You have no {noun} in this project yet.", "`orchestrator ps --all` lists everyone's."
            )
        raise NotFound(
            f"No {noun} has the id {reference!r}, and none of yours in this project has that name.",
            "`orchestrator ps --all` lists everyone's.",
        )
    best = min(matches, key=lambda match: (match["rank"], -match["created"]))
    if best["rank"] == 2 and len(ids := sorted({match["id"] for match in matches})) > 1:
        raise UsageError(f"{reference!r} could be {' or '.join(ids)}.", "Type more of the id.")
    return best
