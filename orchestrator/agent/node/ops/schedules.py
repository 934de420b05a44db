"""Adding, listing and removing schedules."""

from __future__ import annotations

import copy
import datetime
from typing import Any

from orchestrator.agent.node import admission, schedules
from orchestrator.agent.node.node import Node
from orchestrator.protocol import cron
from orchestrator.protocol.batches import Private, Schedule, Webhook
from orchestrator.protocol.references import Who, check_owner
from orchestrator.protocol.server import operation


def _report(schedule: Schedule) -> dict[str, Any]:
    firing = cron.parse(schedule["cron"]).next_after(datetime.datetime.now())
    assert firing
    first = schedule["submission"]["steps"][0]["record"]
    return {
        **{key: value for key, value in schedule.items() if key not in ("schema", "submission", "private")},
        "snapshot": first["job"]["snapshot"],
        "targets": [place["target"] for place in first["places"]],
        "next": firing.astimezone().isoformat(timespec="minutes"),
        "zone": firing.astimezone().tzname(),
    }


@operation
def add(node: Node, schedule: Schedule, private: Private | None, webhook: Webhook | None) -> dict[str, Any]:
    admission.examine(node, copy.deepcopy(schedule["submission"]))  # refuse now what would fail at night
    admission.set_webhook(node, schedule["submission"], webhook)
    with node.state.lock():
        if private and schedule["private"]:
            node.secrets.keep(schedule["private"], private)
        node.state.schedules.save(schedule)
        try:
            schedules.set_timer(node, schedule["id"], cron.parse(schedule["cron"]).text)
        except BaseException:
            node.state.schedules.delete(schedule["id"])
            node.forget_spent_secrets()
            raise
    return _report(schedule)


@operation
def every(node: Node) -> list[dict[str, Any]]:
    return [_report(schedule) for schedule in node.state.schedules.active()]


@operation
def remove(node: Node, schedule: str, who: Who, any_owner: bool) -> None:
    if found := node.state.schedules.find(schedule):
        check_owner(found, who, any_owner)
        schedules.set_timer(node, schedule, None)
        with node.state.lock():
            node.state.schedules.delete(schedule)
            node.forget_spent_secrets()
