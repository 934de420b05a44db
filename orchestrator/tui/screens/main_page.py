"""The three screens that the digits switch between have one top bar: tabs, and the fleet's totals."""

from __future__ import annotations

from collections import Counter
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from orchestrator.client.phrases import STATE_COLOURS
from orchestrator.protocol.units import counted
from orchestrator.tui.screens.actions import ActionPage
from orchestrator.tui.text import Piece, line
from orchestrator.tui.widgets.bars import tabs


class MainPage(ActionPage):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("1", "app.switch_mode('Runs')", "Runs", show=False, tooltip="Show every run"),
        Binding("2", "app.switch_mode('Fleet')", "Fleet", show=False, tooltip="Show nodes, GPUs and queues"),
        Binding("3", "app.switch_mode('Sweeps')", "Sweeps", show=False, tooltip="Show the sweeps"),
    ]

    def heading(self) -> tuple[Text, Text]:
        nodes = self.board.nodes.values()
        totals: list[Piece] = []
        if lost := sum(bool(node.problem) for node in nodes):
            totals.append((f"{counted(lost, 'node')} down  ", "bold red"))
        states = Counter(run["state"] for run in self.board.runs.values())
        for state in ("running", "queued"):
            if states[state]:
                totals.append((f"{states[state]:,} {state}  ", STATE_COLOURS[state]))
        targets = [target for node in nodes if node.connected for target in node.targets]
        if cards := {gpu["uuid"]: gpu for target in targets for gpu in target["gpus"]}:
            free = sum(not (gpu["run"] or gpu["stranger"]) for gpu in cards.values())
            totals.append((f"{free}/{len(cards)} GPUs free ", "green" if free else None))
        return tabs(list(self.app.MODES), self.app.current_mode, "app.switch_mode"), line(*totals)
