"""What is stored about a run. The node's record holds intent, the supervisor's status holds outcome.

These annotations are evaluated on Python 3.9 (see `shapes`), hence `Optional` and `Union`.
"""

import os
from typing import Any, Literal, Optional, TypedDict, Union

SCHEMA = 1
GRACE_SECONDS = 30.0  # between TERM and KILL: time to save a checkpoint
State = Literal["queued", "running", "succeeded", "failed", "stopped", "lost"]
AlertKind = Literal["thread-died", "stalled", "nan-loss", "disk-low"]
Value = Union[bool, int, float, str]
GpuRequest = Union[int, Literal["all"], None]


class Place(TypedDict):
    """A target, as its node sees it."""

    target: str
    vmid: Optional[int]
    runs_dir: Optional[str]
    venv: Optional[str]
    conda: Optional[str]
    env: dict[str, str]
    links: dict[str, str]
    gpus: GpuRequest  # a number once the node has accepted the run


class Input(TypedDict):
    name: str
    source: str  # a run's id, or a sweep's for its best trial
    path: str


class Gang(TypedDict):
    """One member's part in a job that spans containers."""

    id: str
    rank: int
    size: int
    address: str
    port: int


class Job(TypedDict):
    command: list[str]
    snapshot: str
    subfolder: str
    trainer: Optional[str]  # the snapshot of the bundled trainer
    env: dict[str, str]
    secrets: list[str]  # names only
    timeout: Optional[float]
    retries: int
    stall_after: float
    stop_on: list[AlertKind]
    inputs: list[Input]
    resume: Optional[str]  # the run whose working folder this one takes over
    metric_pattern: Optional[str]
    gang: Optional[Gang]


class Git(TypedDict):
    commit: Optional[str]
    dirty: bool


class Alert(TypedDict):
    kind: AlertKind
    detail: str
    time: float


class Status(TypedDict):
    started: Optional[float]
    attempt: int
    log_start: int  # where this attempt's output begins
    alerts: list[Alert]
    ended: Optional[float]
    exit_code: Optional[int]
    signal: Optional[int]
    stop_reason: Optional[str]
    note: Optional[str]  # what the orchestrator has to add, such as why the command could not start
    oom_killed: bool
    lost: bool
    orphans: bool  # a lost run's processes are still alive


class Placement(TypedDict):
    place: int  # an index into the record's places
    gpus: list[str]
    gpu_names: list[str]
    driver: Optional[str]
    threads: int
    inputs: dict[str, str]  # for each input's name, the run that it turned out to be
    time: float
    released: bool  # its container stopped, so it holds no GPU and must not be launched


class Stop(TypedDict):
    reason: str
    grace: float


class Verdict(TypedDict):
    """The short form of a diagnosis."""

    kind: str
    exception: Optional[str]
    message: Optional[str]
    fingerprint: Optional[str]


class Trial(TypedDict):
    sweep: str
    number: int
    params: dict[str, str]  # as typed
    round: int  # 0, then one more each time the trial is run again
    limit: Optional[int]  # the sweep's max_parallel


class Identity(TypedDict):
    """What runs, sweeps and playbooks have in common."""

    schema: int
    id: str
    name: Optional[str]
    owner: str
    project: str
    created: float


class Record(Identity):
    parent: Optional[str]  # its sweep or playbook
    git: Optional[Git]
    job: Job
    places: list[Place]  # where it may run
    after: list[str]  # runs and sweeps that must succeed first
    replaces: list[str]
    trial: Optional[Trial]
    private: Optional[str]  # names the file on tmpfs with its secrets
    webhook: Optional[str]  # names the file with the address to notify
    held_until: Optional[float]  # placed but not launched, until the gang's other nodes have room too
    queue_reason: Optional[str]
    inherited: list[str]  # GPUs kept from the run that it replaces
    placement: Optional[Placement]
    stop: Optional[Stop]
    status: Optional[Status]  # the last one seen
    latest: dict[str, Value]  # its last metrics
    verdict: Optional[Verdict]
    value: Optional[float]  # a trial's result


class Order(TypedDict):
    """All that a supervisor is told, except for secrets."""

    schema: int
    id: str
    project: str
    job: Job
    place: Place
    placement: Placement


class Sighting(TypedDict):
    """One look at a run, from inside its container. No status means that nothing has claimed it."""

    status: Optional[Status]
    latest: dict[str, Value]


class LogPart(TypedDict):
    sighting: Sighting
    start: int
    end: int  # where to read next
    total: int


class MetricsPart(TypedDict):
    start: int
    end: int
    more: bool
    from_log: bool


class SessionPart(TypedDict):
    layout: list[list[int]]  # the payload's pieces: 1 for stdout or 2 for stderr, and a length
    status: Optional[int]
    note: Optional[str]


class Gpu(TypedDict):
    index: int
    uuid: str
    name: str
    memory_total: Optional[float]  # MiB
    memory_used: Optional[float]
    utilization: Optional[float]
    driver: str
    display: bool


class Survey(TypedDict):
    """What a container has to offer now."""

    gpus: list[Gpu]
    gpu_problem: Optional[str]
    cpus: int
    disk_free: int
    disk_low: bool


def new_id() -> str:
    return os.urandom(5).hex()


def blank_status(**fields: Any) -> Status:
    status = Status(
        started=None,
        attempt=0,
        log_start=0,
        alerts=[],
        ended=None,
        exit_code=None,
        signal=None,
        stop_reason=None,
        note=None,
        oom_killed=False,
        lost=False,
        orphans=False,
    )
    status.update(fields)  # type: ignore[typeddict-item]
    return status


def state_of(record: Record) -> State:
    """The one place where a run's state is decided."""
    status = record["status"]
    if status is None:
        return "queued"
    if status["lost"]:
        return "lost"
    if status["ended"] is None:
        return "running"
    if status["stop_reason"] is not None:
        return "stopped"
    return "succeeded" if status["exit_code"] == 0 else "failed"


def has_ended(record: Record) -> bool:
    return state_of(record) not in ("queued", "running")


def is_over(record: Record) -> bool:
    """Ended, with no process left."""
    return has_ended(record) and not (record["status"] and record["status"]["orphans"])


def is_waiting(record: Record) -> bool:
    return record["placement"] is None and record["status"] is None


def is_underway(record: Record) -> bool:
    """It has a container, where it may have processes."""
    return record["placement"] is not None and not is_over(record)


def gpus_held(record: Record) -> list[str]:
    placement = record["placement"]
    if placement is None:
        return record["inherited"] if is_waiting(record) else []
    return [] if placement["released"] or is_over(record) else placement["gpus"]


def site_of(place: Place) -> str:
    """Two targets with the same site share their run folders."""
    return f"{place['vmid'] or ''}:{place['runs_dir'] or ''}"


def snapshots_in(job: Job) -> list[str]:
    return [name for name in (job["snapshot"], job["trainer"]) if name]


def place_of(record: Record) -> Place:
    return record["places"][record["placement"]["place"] if record["placement"] else 0]
