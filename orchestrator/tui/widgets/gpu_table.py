"""A line for each GPU: its memory, its load now and lately, its holder and its queue."""

from __future__ import annotations

import time
from typing import NamedTuple

from orchestrator.client.fleet import GpuReport, TargetReport
from orchestrator.protocol.units import format_duration
from orchestrator.tui.board import Board, Node
from orchestrator.tui.text import Piece, gauge, name_of, sparkline
from orchestrator.tui.widgets.table import Column, Table


class Slot(NamedTuple):
    node: Node
    targets: list[TargetReport]  # all that see the GPU
    gpu: GpuReport


def node_state(node: Node) -> Piece:
    if node.problem:
        return "down" + (f" {format_duration(time.time() - node.heard)}" if node.heard else ""), "red"
    return ("up", "green") if node.connected else ("connecting", "yellow")


def gpu_slots(board: Board) -> list[Slot]:
    slots: dict[tuple[str, str], Slot] = {}
    for node in board.nodes.values():
        for target in node.targets:
            for gpu in target["gpus"]:
                slots.setdefault((node.name, gpu["uuid"]), Slot(node, [], gpu)).targets.append(target)
    return list(slots.values())


def _tint(slot: Slot, colour: str) -> str:
    return colour if slot.node.connected else "dim"


def _memory(slot: Slot, width: int) -> list[Piece]:
    if not (total := slot.gpu["memory_total"]):
        return []
    used = slot.gpu["memory_used"] or 0
    colour = _tint(slot, "red" if used > 0.95 * total else "blue")
    return [*gauge(used / total, width - 9, colour), f"{used / 1024:.0f}/{total / 1024:.0f}G".rjust(9)]


class GpuTable(Table[Slot]):
    def __init__(self, board: Board, *, id: str | None = None) -> None:
        self._board = board
        columns: list[Column[Slot]] = [
            Column("GPU", 9, self._place, grow=1),
            Column("MODEL", 16, self._model, needs=100),
            Column("TARGETS", 10, self._targets, grow=1, needs=130),
            Column("MEMORY", 15, _memory, grow=2),
            Column("LOAD", 13, self._load, grow=3),
            Column("HELD BY", 24, self._holder, grow=3),
            Column("QUEUE", 5, self._queue, right=True),
        ]
        super().__init__(columns, lambda slot: (slot.node.name, slot.gpu["uuid"]), id=id)

    def _place(self, slot: Slot, width: int) -> list[Piece]:
        return [(f"{slot.node.name} ", "dim"), str(slot.gpu["index"])]

    def _model(self, slot: Slot, width: int) -> list[Piece]:
        return [slot.gpu["name"].removeprefix("NVIDIA ")]

    def _targets(self, slot: Slot, width: int) -> list[Piece]:
        return [" ".join(target["name"] for target in slot.targets)]

    def _load(self, slot: Slot, width: int) -> list[Piece]:
        if slot.gpu["utilization"] is None:
            return []
        history = list(self._board.loads.get(slot.gpu["uuid"], ()))[-(width - 5) :]
        return [f"{slot.gpu['utilization']:3.0f}% ", (sparkline(history, width, 100), _tint(slot, "green"))]

    def _holder(self, slot: Slot, width: int) -> list[Piece]:
        if not slot.node.connected:
            return ["node ", node_state(slot.node)]
        if run_id := slot.gpu["run"]:
            run = self._board.runs.get(run_id)
            return [(name_of(run) if run else run_id, "cyan"), (f" · {slot.gpu['owner']}", "dim")]
        return [(slot.gpu["stranger"], "yellow") if slot.gpu["stranger"] else ("free", "green")]

    def _queue(self, slot: Slot, width: int) -> list[Piece]:
        # A run that may go to several of them is counted by each.
        return [(str(max(target["queued"] for target in slot.targets) or ""), "yellow")]
