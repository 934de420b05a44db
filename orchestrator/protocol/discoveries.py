"""What `init` learns about a node. These annotations are evaluated on Python 3.9, hence `Optional`."""

from typing import Literal, Optional, TypedDict


class PythonEnvironment(TypedDict):
    kind: Literal["venv", "conda"]
    name: str  # what the inventory would say: a venv's folder, or a conda environment's name
    torch: Optional[str]


class Contents(TypedDict):
    """As seen from inside."""

    gpus: list[str]
    gpu_problem: Optional[str]
    environments: list[PythonEnvironment]
    system_torch: Optional[str]  # of the python3 on PATH


class Guest(TypedDict):
    vmid: Optional[int]  # None for a machine that is not a Proxmox node
    name: str
    running: bool
    left_out: Optional[str]  # why it would be of no use as a target
    contents: Optional[Contents]


class Member(TypedDict):
    name: str
    address: Optional[str]
    online: bool


class Discovery(TypedDict):
    name: str
    machine: str  # the same by whichever address it is reached
    user: str
    guests: list[Guest]
    members: Optional[list[Member]]  # its cluster's other nodes; None if this user may not read that
    homes: dict[str, str]  # for each container of the cluster, the node that has it
