"""Schedules: a pinned plan on the node, and a line in the user's crontab that submits it again."""

from __future__ import annotations

import json
import re
import shlex
import time

from orchestrator.agent import crontab
from orchestrator.agent import main as roles
from orchestrator.agent.node import admission, notifications
from orchestrator.agent.node.node import Node
from orchestrator.protocol.batches import Schedule, Submission, derived_id
from orchestrator.protocol.errors import OrchestratorError, explained
from orchestrator.protocol.files import locked

_MAX_LINE = 990  # cron drops what is longer


def set_timer(node: Node, schedule_id: str, cron: str | None) -> None:
    """Adds or removes our line, and leaves every other as it is."""
    mark = f"# pct-orchestrator {schedule_id}".encode()
    with node.state.lock():
        before = crontab.read()
        lines = [line for line in before if not line.endswith(mark)]
        if cron:
            # Cron takes a bare % for a line break, even in quotes, and keeps the backslash inside them.
            command = shlex.join(roles.command("fire", node.state.home, schedule_id)).replace("%", r"'\%'")
            if len(command) > _MAX_LINE - 60 or "\n" in command:
                raise OrchestratorError(f"The path {node.state.home} cannot go into a crontab.")
            lines.append(f"{cron} {command} >/dev/null 2>&1 ".encode() + mark)
        if lines != before:
            crontab.write(lines)


def _renewed(schedule: Schedule, now: float) -> Submission:
    """The plan with ids of its own for this firing."""
    plan = schedule["submission"]
    assert plan["playbook"]
    ids = [plan["playbook"]["id"], *(step["record"]["id"] for step in plan["steps"])]
    text = re.sub("|".join(ids), lambda found: derived_id(found[0], now), json.dumps(plan))
    fresh: Submission = json.loads(text)
    assert fresh["playbook"]
    for order, step in enumerate(fresh["steps"]):
        step["record"].update({"created": now + order / 1e4, "private": schedule["private"]})
        if step["search"]:
            step["search"]["seed"] += int(now) % 10**6
    fresh["playbook"]["created"] = now + len(ids) / 1e4
    return fresh


def _submit(node: Node, schedule: Schedule) -> str:
    kept = node.secrets.fetch(schedule["private"])["secrets"]
    for step in schedule["submission"]["steps"]:
        if lost := [name for name in step["record"]["job"]["secrets"] if name not in kept]:
            raise OrchestratorError(
                f"The node restarted and forgot the secret {lost[0]}. Add the schedule again."
            )
    submission = _renewed(schedule, time.time())
    admission.accept(node, submission, None)
    assert submission["playbook"]
    return submission["playbook"]["id"]


def main(home: str, schedule_id: str) -> None:
    node = Node(home)
    node.revive()
    with locked(f"{node.state.path}/schedules"):
        schedule = node.state.schedules.get(schedule_id)
        when = time.strftime("%Y-%m-%d %H:%M")
        if schedule["last"] and node.state.batches.is_active(schedule["last"]):
            schedule["last_note"] = f"{when}: skipped, because {schedule['last']} was unfinished"
        else:
            try:
                schedule.update({"last": _submit(node, schedule), "last_note": f"{when}: submitted"})
            except Exception as error:
                schedule["last_note"] = f"{when}: failed: {explained(error).message}"
                text = (
                    f"{schedule['owner']}'s schedule {notifications.title(schedule)} could not start; "
                    "see `schedule ls`."
                )
                webhook = schedule["submission"]["steps"][0]["record"]["webhook"]
                notifications.post(
                    node.state, webhook, "failed", schedule_id, text, id=schedule_id, name=schedule["name"]
                )
                node.revive()
        with node.state.lock():
            if node.state.schedules.exists(schedule_id):
                node.state.schedules.save(schedule)
