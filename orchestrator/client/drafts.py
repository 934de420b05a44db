"""Builds a run's record from a command and its options."""

from __future__ import annotations

import importlib.util
import os
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.client.base import Base
from orchestrator.client.snapshot.scan import Snapshot
from orchestrator.config import run_options
from orchestrator.config.inventory import LOCAL, Target
from orchestrator.config.run_options import Reference, RunOptions
from orchestrator.protocol.errors import UsageError
from orchestrator.protocol.records import SCHEMA, Identity, Job, Place, Record, new_id

STALL_AFTER_SECONDS = 600.0


def trainer_command(config: str | None, settings: Sequence[str], target: Target) -> list[str]:
    place = target["place"]
    # With torch installed beside us, `train` works here even if that venv is not activated.
    beside_us = (
        target["node"] == LOCAL
        and not (place["venv"] or place["conda"])
        and importlib.util.find_spec("torch")
    )
    return [
        sys.executable if beside_us else "python3",
        "-m",
        "trainer",
        *([config] if config else []),
        *settings,
    ]


class Drafts(Base):
    def _identity(self, name: str | None) -> Identity:
        return Identity(
            schema=SCHEMA, id=new_id(), name=run_options.name(name), created=time.time(), **self._who
        )

    def _draft(self, command: Sequence[str], options: RunOptions) -> Record:
        """A checked record that has no code and no place yet, and whose references are as typed."""
        for key in options.keys() - RunOptions.__annotations__.keys():
            raise UsageError(
                f"There is no option {key!r}.", f"Choose from: {', '.join(RunOptions.__annotations__)}."
            )
        run_options.gpus(options.get("gpus"))
        job = Job(
            command=run_options.command(command),
            snapshot="",
            subfolder=os.path.relpath(self.cwd, self.project) if self.cwd != self.project else "",
            trainer=None,
            env={
                run_options.variable(name, str(value)): str(value)
                for name, value in options.get("env", {}).items()
            },
            secrets=[run_options.variable(name) for name in _listed(options.get("secrets", []))],
            timeout=run_options.duration(options.get("timeout"), "--timeout"),
            retries=run_options.retries(options.get("retries", 0)),
            stall_after=run_options.duration(options.get("stall_after"), "--stall-after")
            or STALL_AFTER_SECONDS,
            stop_on=run_options.alerts(options.get("stop_on", [])),
            inputs=[
                run_options.input_(label, value)[0] for label, value in options.get("inputs", {}).items()
            ],
            resume=None,
            metric_pattern=run_options.metric_pattern(options.get("metric_pattern")),
            gang=None,
        )
        self._secret_values(job["secrets"])
        return Record(
            **self._identity(options.get("name")),
            parent=None,
            git=None,
            job=job,
            places=[],
            after=_listed(options.get("after", [])),
            replaces=[],
            trial=None,
            private=None,
            webhook=None,
            held_until=None,
            queue_reason=None,
            inherited=[],
            placement=None,
            stop=None,
            status=None,
            latest={},
            verdict=None,
            value=None,
        )

    @staticmethod
    def _place(target: Target, options: RunOptions) -> Place:
        place = target["place"].copy()
        if options.get("gpus") is not None:
            place["gpus"] = run_options.gpus(options["gpus"])
        if options.get("venv"):
            place.update({"venv": options["venv"], "conda": None})
        return place

    @staticmethod
    def _secret_values(names: list[str]) -> dict[str, str]:
        for name in names:
            if name not in os.environ:
                raise UsageError(
                    f"The secret {name} is not set in this environment.", f"First: export {name}=..."
                )
        return {name: os.environ[name] for name in names}

    def _pin(self, record: Record, snapshots: list[Snapshot], trainer: bool) -> None:
        record["job"]["snapshot"], record["git"] = snapshots[0].id, snapshots[0].git
        record["job"]["trainer"] = snapshots[1].id if trainer else None


def _listed(values: Sequence[Reference] | Reference) -> list[str]:
    """One value stands for a list of one, and a run or sweep for its id."""
    listed: Sequence[Any] = [values] if isinstance(values, str | Mapping) else values
    return [run_options.reference(value) for value in listed]
