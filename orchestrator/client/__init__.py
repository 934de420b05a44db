"""The Python API. Each module adds the verbs of one noun."""

from orchestrator.client.cleanup import Cleanup
from orchestrator.client.diagnoses import Diagnoses
from orchestrator.client.environments import Environments
from orchestrator.client.fleet import Fleet
from orchestrator.client.playbooks import Playbooks
from orchestrator.client.repeats import Repeats
from orchestrator.client.sessions import Sessions
from orchestrator.client.setup import Setup
from orchestrator.client.sources import Sources
from orchestrator.client.transfers import Transfers
from orchestrator.client.watching import Watching


class Client(
    Playbooks, Watching, Environments, Sessions, Repeats, Diagnoses, Cleanup, Transfers, Setup, Fleet, Sources
):
    """Every command, as a method. Results are plain dicts with the keys of the command's `--json`."""
