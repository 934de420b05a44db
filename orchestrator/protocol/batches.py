"""What is stored about sweeps and playbooks, and what a client submits. Evaluated on Python 3.9."""

import re
from typing import Literal, Optional, TypedDict, Union

from orchestrator.protocol.records import Identity, Record, State
from orchestrator.protocol.trees import digest

Event = Literal["failed", "succeeded", "alert", "sweep-finished"]
Reduce = Literal["last", "min", "max", "mean"]


class Range(TypedDict):
    low: float
    high: float
    log: bool
    integer: bool


class Search(TypedDict):
    method: Literal["grid", "random", "tpe"]
    space: dict[str, Union[list[str], Range]]
    size: int  # trials on all nodes together
    numbers: list[int]  # this node's share of the trials, in the order in which to run them
    params: list[dict[str, str]]  # one for each number, except under tpe
    seed: int
    metric: Optional[str]
    maximize: bool
    reduce: Reduce
    max_parallel: Optional[int]
    until: Optional[str]  # a time of day, as typed
    zone: str  # the submitter's time zone, as a TZ value
    prune: bool
    storage: Optional[str]


class Batch(Identity):
    """A sweep, which has a search and a template for its trials, or a playbook, which has steps."""

    parent: Optional[str]
    steps: list[str]
    search: Optional[Search]
    template: Optional[Record]
    deadline: Optional[float]
    redo: list[list[int]]  # trials to run again: number and round
    proven: bool  # its trials do not all fail the same way
    halted: Optional[str]  # why no more trials start
    stop_reason: Optional[str]
    outcome: Optional[State]
    best: Optional[str]
    ended: Optional[float]


class Step(TypedDict):
    record: Record  # a run, or the template of a sweep that takes its id
    search: Optional[Search]


class Submission(TypedDict):
    steps: list[Step]
    playbook: Optional[Identity]


class Private(TypedDict):
    """What must never reach a record."""

    secrets: dict[str, str]
    ambient: Optional[dict[str, str]]


class Webhook(TypedDict):
    url: str
    events: list[Event]
    format: Literal["ntfy", "slack", "discord", "json"]


class Schedule(Identity):
    cron: str
    submission: Submission
    private: Optional[str]
    last: Optional[str]  # the playbook of its latest firing
    last_note: Optional[str]


def derived_id(*parts: object) -> str:
    """The same id every time, so that doing a step twice makes one run."""
    return digest(repr(parts).encode())[:10]


def fill_in(text: str, params: dict[str, str]) -> str:
    """Replaces `{name}`, in one pass. Other braces, and braces in values, stay as they are."""
    return re.sub(r"\{([^{}]+)\}", lambda found: params.get(found[1], found[0]), text)
