"""A Proxmox node for tests and benchmarks: real sshd, real LXC, stand-ins for pct and nvidia-smi."""

from tests.lab.lab import Lab
from tests.lab.requirements import missing_requirements

__all__ = ["Lab", "missing_requirements"]
