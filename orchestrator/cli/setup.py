"""`init`."""

from __future__ import annotations

from collections import Counter
from typing import Any

import click

from orchestrator.cli import common
from orchestrator.cli.terminal import Cell, say, show_json, show_table
from orchestrator.client.setup import FoundTarget, Initialized

_COLOURS = {"added": "green", "updated": "green", "moved": "yellow", "left out": "dim"}


def _rows(found: FoundTarget) -> list[list[Cell]]:
    chosen = found["environment"]
    environments: dict[str, Cell] = {chosen: chosen} if chosen else {}
    for item in found["environments"]:
        text = f"{item['kind']} {item['name']}" + (f", torch {item['torch']}" if item["torch"] else "")
        environments[item["name"]] = text if item["name"] == chosen else (f"also: {text}", "dim")
    first, *others = environments.values() or [""]
    row: list[Cell] = [
        found["name"] or found["hostname"],
        found["node"] + (f"/{found['vmid']}" if found["vmid"] else ""),
        "running" if found["running"] else "stopped",
        (found["action"], _COLOURS.get(found["action"])),
        ", ".join(f"{count} x {model}" for model, count in Counter(found["gpus"]).items()),
    ]
    blanks: list[Cell] = [""] * len(row)
    return [[*row, first], *([*blanks, other] for other in others)]


def _report(done: Initialized, dry_run: bool) -> None:
    rows = [row for found in done["targets"] for row in _rows(found)]
    show_table(["TARGET", "WHERE", "STATE", "INVENTORY", "GPUS", "ENVIRONMENT"], rows)
    for found in done["targets"]:
        if found["note"]:
            say(f"{found['name'] or found['hostname']}: {found['note']}", "hint")
    for problem in done["problems"]:
        say(problem, "hint")
    if not rows:
        say("No containers were found.", "hint")
    if not done["changed"]:
        say(f"{done['inventory']} needs no change.")
    elif dry_run:
        say(f"{done['inventory']} would be changed.")
    else:
        say(f"Wrote {done['inventory']}.")
        names = [found["name"] for found in done["targets"] if found["name"]]
        if done["default"] in names:
            say(f"The default target is {done['default']}. Next: orchestrator doctor", "hint")
        elif names:
            say(f"Choose a target with -t, or set `default`. Next: orchestrator doctor -t {names[0]}", "hint")


@click.command()
@click.argument("host", required=False, metavar="[[USER@]HOST[:PORT]]")
@click.option("--name", help="The node's name in the inventory. Default: its host name.")
@click.option("-u", "--user", help="Anyone but root reaches pct through `sudo -n`.")
@click.option("-p", "--port", type=click.IntRange(1, 65535), metavar="PORT", help="The SSH port.")
@click.option("-i", "--identity-file", type=click.Path(), metavar="FILE", help="The private key.")
@click.option("--known-hosts", type=click.Path(), metavar="FILE", help="In place of ~/.ssh/known_hosts.")
@click.option("--ssh-config", type=click.Path(), metavar="FILE", help="In place of ~/.ssh/config.")
@click.option(
    "--client", type=click.Choice(["paramiko", "openssh"]), default="paramiko", help="The SSH client."
)
@click.option("--all", is_flag=True, help="Add containers without a GPU too.")
@click.option("--dry-run", is_flag=True, help="Only say what would be added.")
@common.json_option
@common.inventory_option
def init(host: str | None, as_json: bool, **options: Any) -> None:
    """Find a node's containers and add them to the inventory.

    It also searches the node's cluster, and keeps your comments and edits. Without HOST, it looks again at
    every node in the inventory.

    \b
      orchestrator init root@pve1.example
      orchestrator init my-ssh-alias --all
      orchestrator init
    """
    done = common.client().init(host, **options)
    if as_json:
        show_json(done)
    else:
        _report(done, options["dry_run"])
