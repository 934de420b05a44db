"""`env sync`: a target's Python environment, from the project's list of dependencies."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import TypedDict

from orchestrator.client.sessions import Sessions, Sink
from orchestrator.client.streams import Session
from orchestrator.config.inventory import Target, with_venv
from orchestrator.protocol.errors import OrchestratorError, UsageError

_KEPT_BYTES = 1500


class Synced(TypedDict):
    target: str
    environment: str
    source: str  # the file that lists the dependencies
    changed: bool


def _environment_of(target: Target) -> str:
    place = target["place"]
    if name := place["venv"] or place["conda"]:
        return name
    raise UsageError(
        f"{place['target']} has no `venv`, and its system's Python is not ours to change.",
        "Give it `venv: ~/venv` in the inventory, or add --venv DIR. It need not exist yet.",
    )


class Environments(Sessions):
    def env_sync(
        self,
        target: str | None = None,
        *,
        file: str | os.PathLike[str] | None = None,
        extras: Sequence[str] = (),
        venv: str | None = None,
        secrets: Sequence[str] = (),
        force: bool = False,
        output: Sink | None = None,
    ) -> list[Synced]:
        """Builds or updates the venv of a target, or of a group's members. `output` gets the installer's.

        It does nothing if nothing changed, and refuses to change a venv that a run is using.
        """
        from orchestrator.config import dependencies

        source = os.path.join(self.cwd, file) if file else dependencies.find(self.project, self.cwd)
        source = os.path.join(os.path.realpath(os.path.dirname(source)), os.path.basename(source))
        recipe = dependencies.read(self.project, source, extras)
        targets = [with_venv(found, venv) for found in self._targets(target)]
        environments, env = list(map(_environment_of, targets)), self._secret_values(list(secrets))
        snapshot, reports = self.deploy(target)["snapshot"], []
        for found, environment in zip(targets, environments, strict=True):
            name, ambient = found["place"]["target"], self._ambient(found["node"])
            arguments = {"snapshot": snapshot, "recipe": recipe, "force": force, "env": env}
            session = Session(self._links, found, "environments.sync", ambient=ambient, **arguments)
            ending = b""
            with contextlib.closing(session):
                for _, data in session.output():
                    if output:
                        output(data)
                    else:
                        ending = (ending + data)[-_KEPT_BYTES:]
            if session.status:
                raise OrchestratorError(
                    f"Installing {recipe['source']} into {environment} on {name} failed with status "
                    f"{session.status}.\n{ending.decode(errors='replace')}".strip(),
                    "Mend what the installer reports, and run `orchestrator env sync` again.",
                )
            reports.append(
                Synced(
                    target=name, environment=environment, source=recipe["source"], changed=not session.note
                )
            )
        return reports
