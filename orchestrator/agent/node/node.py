"""What the node agent and the scheduler both work with."""

from __future__ import annotations

import subprocess
from collections.abc import Callable

from orchestrator.agent import main as roles
from orchestrator.agent.node.containers import Containers
from orchestrator.agent.node.leases import Leases
from orchestrator.agent.node.state import NodeState
from orchestrator.agent.node.volatile import Secrets
from orchestrator.protocol.files import is_locked
from orchestrator.protocol.parallel import in_background
from orchestrator.protocol.records import SCHEMA


class Node:
    def __init__(self, home: str, on_change: Callable[[], None] = lambda: None) -> None:
        self.state = NodeState(home)
        self.containers = Containers(home, on_change)
        self.leases = Leases(self.state)
        self.secrets = Secrets(self.state.path)
        # One scheduler for each schema, since old code leaves newer records alone.
        self.watchdog_lock = f"{self.state.path}/watchdog-{SCHEMA}.lock"
        self.scheduler_lock = f"{self.state.path}/scheduler-{SCHEMA}.lock"
        self.scheduler_log = f"{self.state.path}/scheduler.log"

    def revive(self) -> None:
        """Starts the detached scheduler if there is work and none runs."""
        if not is_locked(self.watchdog_lock) and self.state.has_work():
            null = subprocess.DEVNULL
            argv = roles.command("scheduler", self.state.home)
            watchdog = subprocess.Popen(
                argv, stdin=null, stdout=null, stderr=null, cwd="/", start_new_session=True
            )
            in_background(watchdog.wait)

    def forget_spent_secrets(self) -> None:
        state = self.state
        with state.lock():
            if not state.runs.unreadable():
                waiting = [record for record in state.runs.active() if record["status"] is None]
                waiting += [batch["template"] for batch in state.batches.active() if batch["template"]]
                wanted = {record["private"] for record in waiting}
                wanted.update(schedule["private"] for schedule in state.schedules.active())
                self.secrets.keep_only(wanted)
