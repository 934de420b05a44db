"""Nodes, their containers, each GPU, and the runs that wait for one."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from orchestrator.client.fleet import TargetReport
from orchestrator.protocol.units import format_duration, format_size
from orchestrator.protocol.views import Run
from orchestrator.tui.board import Node
from orchestrator.tui.screens.actions import SHELL, STOP
from orchestrator.tui.screens.main_page import MainPage
from orchestrator.tui.text import Piece, name_of, paragraphs, trouble, words
from orchestrator.tui.widgets.gpu_table import GpuTable, gpu_slots, node_state
from orchestrator.tui.widgets.table import Column, Table


class Site(NamedTuple):
    node: Node
    target: TargetReport | None  # None until the node has answered


def _sites(node: Node) -> list[Site]:
    return [Site(node, target) for target in node.targets] or [Site(node, None)]


def _state(site: Site, width: int) -> list[Piece]:
    if site.target and site.node.connected:
        return [(site.target["state"], "green" if site.target["state"] == "up" else "red")]
    return [node_state(site.node)]


def _of_target(text: Callable[[TargetReport], object]) -> Callable[[Site, int], list[Piece]]:
    """A cell that is blank for zero, and until the node has answered."""
    return lambda site, _: [str(text(site.target) or "")] if site.target else []


def _free_disk(target: TargetReport) -> str:
    return "" if target["disk_free"] is None else format_size(target["disk_free"])


_SITE_COLUMNS: list[Column[Site]] = [
    Column("NODE", 9, lambda site, _: [site.node.name], grow=1),
    Column("TARGET", 9, lambda site, _: [(site.target["name"], "bold")] if site.target else [], grow=1),
    Column("CT", 4, _of_target(lambda target: target["vmid"]), right=True),
    Column("STATE", 11, _state, grow=1),
    Column("GPUS", 4, _of_target(lambda target: len(target["gpus"])), right=True),
    Column("CPUS", 4, _of_target(lambda target: target["cpus"]), needs=90, right=True),
    Column("FREE DISK", 9, _of_target(_free_disk), right=True),
    Column("RUNNING", 7, _of_target(lambda target: target["running"]), right=True),
    Column("QUEUED", 6, _of_target(lambda target: target["queued"]), right=True),
    Column("GROUPS", 8, _of_target(lambda target: " ".join(target["groups"])), grow=6, needs=110),
]
_QUEUE_COLUMNS: list[Column[Run]] = [
    Column("QUEUED", 12, lambda run, _: [name_of(run)], grow=1),
    Column("OWNER", 6, lambda run, _: [run["owner"]]),
    Column("TARGET", 8, lambda run, _: [run["target"]]),
    Column("FOR", 6, lambda run, _: [format_duration(time.time() - run["created"])], right=True),
    Column("BECAUSE", 30, lambda run, _: [(run["queue_reason"] or "", "yellow")], grow=6),
]


class FleetScreen(MainPage):
    AUTO_FOCUS = "#gpus"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(
            "enter", "open", "Open", key_display="⏎", tooltip="Open the run that holds the GPU, or waits"
        ),
        Binding("tab", "app.focus_next", "Panel"),
        STOP,
        SHELL,
    ]

    @property
    def subject(self) -> Run | None:
        if self._queue.has_focus:
            return self._queue.current
        slot = self._gpus.current if self._gpus.has_focus else None
        return self.board.runs.get(slot.gpu["run"] or "") if slot else None

    def body(self) -> ComposeResult:
        self._sites = Table(
            _SITE_COLUMNS, lambda site: (site.node.name, site.target and site.target["name"]), id="sites"
        )
        self._problems = Static(id="problems")
        self._gpus = GpuTable(self.board, id="gpus")
        self._queue = Table(_QUEUE_COLUMNS, lambda run: run["id"], id="queue")
        self._gpus.when_empty, self._queue.when_empty = "No target shows a GPU.", "Nothing waits."
        yield from (self._sites, self._problems, self._gpus, self._queue)

    def update(self) -> None:
        nodes = self.board.nodes.values()
        sites = [site for node in nodes for site in _sites(node)]
        slots = gpu_slots(self.board)
        self._sites.styles.height = min(len(sites) + 2, self.size.height // 3)
        self._gpus.styles.height = min(max(1, len(slots)) + 2, self.size.height // 2)
        self._sites.show(sites)
        self._gpus.show(slots)
        queued = (run for run in self.board.runs.values() if run["state"] == "queued")
        self._queue.show(sorted(queued, key=lambda run: run["created"]))
        problems = [
            words(trouble(node.problem), (" Ctrl-R tries again.", "dim")) for node in nodes if node.problem
        ]
        problems += [
            words((f"{target['name']}: {' '.join(target['problem'].split())}", "yellow"))
            for node, target in sites
            if target and target["problem"] and node.connected
        ]
        self._problems.display = bool(problems)
        if (text := paragraphs(problems)) != self._problems.content:
            self._problems.update(text)

    @on(Table.Chosen)
    def _open_chosen(self) -> None:
        self.action_open()
