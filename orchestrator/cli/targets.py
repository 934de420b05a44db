"""`targets` and `disconnect`."""

from __future__ import annotations

import click

from orchestrator.cli import common
from orchestrator.cli.terminal import Cell, say, show_json, show_table
from orchestrator.client.fleet import GpuReport, TargetReport
from orchestrator.protocol.units import counted, format_size


def _gpu_cells(gpu: GpuReport) -> list[Cell]:
    used, total = gpu["memory_used"] or 0, gpu["memory_total"]
    memory = f"{used / 1024:.0f}/{total / 1024:.0f} GiB" if total else ""
    load = "" if gpu["utilization"] is None else f"{gpu['utilization']:.0f}%"
    holder: Cell = ("free", "green")
    if gpu["run"]:
        holder = (f"{gpu['owner']}, run {gpu['run']}", "cyan")
    elif gpu["stranger"]:
        holder = (gpu["stranger"], "yellow")
    return [f"{gpu['index']} {gpu['name']}", memory, load, holder]


def _show_targets(reports: list[TargetReport]) -> None:
    rows: list[list[Cell]] = []
    for report in reports:
        first: list[Cell] = [
            report["name"] + ("*" if report["default"] else ""),
            report["node"] + (f"/{report['vmid']}" if report["vmid"] else ""),
            (report["state"], "green" if report["state"] == "up" else "red"),
            ", ".join(f"{report[state]} {state}" for state in ("running", "queued") if report[state]),
            "" if report["disk_free"] is None else format_size(report["disk_free"]),
        ]
        for cells in [_gpu_cells(gpu) for gpu in report["gpus"]] or [["", "", "", ""]]:
            rows.append(first + cells)
            first = [""] * len(first)
    show_table(["TARGET", "WHERE", "STATE", "RUNS", "FREE DISK", "GPU", "MEMORY", "LOAD", "HELD BY"], rows)
    for problem in dict.fromkeys(report["problem"] for report in reports if report["problem"]):
        say(problem.replace("\n", " "), "hint")


@click.group(invoke_without_command=True)
@common.reporting
@click.pass_context
def targets(ctx: click.Context, target: str | None, as_json: bool) -> None:
    """List targets and their GPUs, and who holds each.

    \b
      orchestrator targets
      orchestrator targets start gpu-b
    """
    if ctx.invoked_subcommand is None:
        reports = common.client().targets(target)
        if as_json:
            show_json(reports)
        else:
            _show_targets(reports)


_named_target = common.options(
    click.argument("name", metavar="TARGET", required=False, shell_complete=common.complete_target),
    common.reporting,
)


def _chosen(name: str | None, target: str | None) -> str:
    """Never the default: stopping a container is not a thing to do by leaving a word out."""
    group = click.get_current_context().parent
    named = {name, target, group.params["target"] if group else None} - {None}
    if len(named) != 1:
        raise click.UsageError("Name one target or group.")
    return str(named.pop())


@targets.command()
@_named_target
def start(name: str | None, target: str | None, as_json: bool) -> None:
    """Start a target's container, or a group's.

    \b
      orchestrator targets start gpu-b
    """
    reports = common.client().start_target(_chosen(name, target))
    if as_json:
        show_json(reports)
    else:
        _show_targets(reports)


@targets.command()
@click.option("--force", is_flag=True, help="Even under work that is not in your queue, or if it hangs.")
@_named_target
def stop(name: str | None, force: bool, target: str | None, as_json: bool) -> None:
    """Shut a target's container down, unless jobs are running in it.

    \b
      orchestrator targets stop gpu-b
    """
    reports = common.client().stop_target(_chosen(name, target), force=force)
    if as_json:
        show_json(reports)
    else:
        _show_targets(reports)


@click.command()
@common.json_option
@common.inventory_option
def disconnect(as_json: bool) -> None:
    """End this machine's background links. Runs go on."""
    count = common.client().disconnect()
    if as_json:
        show_json({"links": count})
    else:
        say(f"Ended {counted(count, 'link')}.")
