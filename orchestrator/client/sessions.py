"""`exec`, `shell` and `forward`: ways into a container that last as long as this process wants them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from orchestrator.client.base import RunLike
from orchestrator.client.logs import chunk_of
from orchestrator.client.runs import Runs
from orchestrator.client.snapshot import scan
from orchestrator.client.streams import STDERR, STDOUT, Session
from orchestrator.config import run_options
from orchestrator.config.inventory import LOCAL, Target, with_venv
from orchestrator.protocol import placeholder
from orchestrator.protocol.batches import Step, Submission
from orchestrator.protocol.errors import OrchestratorError, UsageError
from orchestrator.protocol.units import counted
from orchestrator.protocol.views import Run, is_finished

if TYPE_CHECKING:
    from orchestrator.client.forwarding import Forward

Sink = Callable[[bytes], object]
# A project of their own keeps the runs that hold shells' GPUs from becoming anyone's `last`.
_SHELLS_PROJECT = "shell"


class Completed(NamedTuple):
    exit_code: int
    stdout: bytes  # empty where a sink took the bytes instead
    stderr: bytes


class Sessions(Runs):
    def _open_session(
        self,
        target: Target,
        argv: list[str],
        env: Mapping[str, str],
        run: str | None,
        terminal: tuple[int, int] | None = None,
        lease: str | None = None,
    ) -> Session:
        arguments = {"argv": argv, "env": dict(env), "terminal": terminal, "run": run, "lease": lease}
        ambient = self._ambient(target["node"])
        return Session(self._links, target, "sessions.command", ambient=ambient, **arguments)

    def exec(
        self,
        command: Sequence[str],
        *,
        target: str | None = None,
        run: RunLike | None = None,
        env: Mapping[str, str] | None = None,
        venv: str | None = None,
        stdin: bytes | Callable[[], bytes] = b"",
        stdout: Sink | None = None,
        stderr: Sink | None = None,
    ) -> Completed:
        """Runs a short command now, with no snapshot, queue or record. It is never sent twice."""
        argv, (chosen, run_id) = run_options.command(command), self._destination(target, run)
        session = self._open_session(with_venv(chosen, venv), argv, env or {}, run_id)
        kept: dict[int, list[bytes]] = {STDOUT: [], STDERR: []}
        sinks = {STDOUT: stdout or kept[STDOUT].append, STDERR: stderr or kept[STDERR].append}
        with contextlib.closing(session):
            session.feed(iter((stdin, b"")).__next__ if isinstance(stdin, bytes) else stdin)
            for channel, data in session.output():
                sinks[channel](data)
        if session.note:
            self.reporter.notice(session.note)
        assert session.status is not None
        return Completed(session.status, b"".join(kept[STDOUT]), b"".join(kept[STDERR]))

    @contextlib.contextmanager
    def shell(
        self,
        command: Sequence[str] = (),
        *,
        target: str | None = None,
        run: RunLike | None = None,
        gpus: int | Literal["all"] | None = None,
        env: Mapping[str, str] | None = None,
        venv: str | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> Iterator[Session]:
        """A shell, or `command`, for the length of a `with` block. `terminal` is its rows and columns.

        With `gpus` it waits its turn in the queue, and holds that many for as long as it lives.
        """
        argv, wanted = run_options.command(command) if command else [], run_options.gpus(gpus)
        variables = {run_options.variable(name, value): value for name, value in (env or {}).items()}
        chosen, run_id = self._destination(target, run)
        chosen = with_venv(chosen, venv)
        if terminal:
            variables.setdefault("TERM", os.environ.get("TERM") or "xterm")
        with self._lease(chosen, wanted) if wanted else contextlib.nullcontext() as holder:
            if wanted is not None:
                variables["CUDA_VISIBLE_DEVICES"] = ",".join(holder["gpus"] if holder else [])
            lease = holder["id"] if holder else None
            with contextlib.closing(
                self._open_session(chosen, argv, variables, run_id, terminal, lease)
            ) as session:
                yield session

    @contextlib.contextmanager
    def _lease(self, target: Target, gpus: int | Literal["all"]) -> Iterator[Run]:
        """A run that does nothing but hold GPUs. If this process dies, it ends by itself."""
        node = target["node"]
        record = self._draft(placeholder.COMMAND, {"name": "shell", "stall_after": "365d"})
        record["project"], record["job"]["subfolder"] = _SHELLS_PROJECT, ""
        record["places"] = [self._place(target, {"gpus": gpus})]
        no_code = [scan.scan_package(self.home, "no-code", self.home)]
        self._pin(record, no_code, trainer=False)
        submission = Submission(steps=[Step(record=record, search=None)], playbook=None)
        first, announce = chunk_of(self._submit([target], submission, no_code)), self._announcer()
        try:
            for chunk in self._chunks(node, first, follow=True, size=0):
                announce(holder := chunk.run)
                if holder["state"] != "queued":
                    break
            if is_finished(holder):
                raise OrchestratorError(
                    f"Run {holder['id']}, which was to hold the shell's GPUs, is {holder['state']}.",
                    f"`orchestrator show {holder['id']}` says why.",
                )
            self.reporter.notice(f"Run {holder['id']} holds {counted(len(holder['gpus']), 'GPU')} for you.")
            yield holder
        except BaseException:
            with contextlib.suppress(OrchestratorError):
                self._ask_node(node, "runs.stop", run=record["id"], who=self._who, any_owner=False, grace=0)
            raise
        if reason := self._wait_run(node, record["id"])["stop_reason"]:
            self.reporter.notice(f"The shell was ended with run {record['id']}: {reason}.")

    def forward(
        self,
        port: int,
        *,
        local_port: int | None = None,
        target: str | None = None,
        run: RunLike | None = None,
    ) -> Forward:
        """Makes a port of the container's loopback reachable on this machine's, until the result is closed.

        Here it has the same number if that is free, else any, unless `local_port` says which.
        """
        from orchestrator.client.forwarding import Forward

        for number in (port, port if local_port is None else local_port):
            if not 0 < number < 65536:
                raise UsageError(f"{number} is not a port.", "Ports go from 1 to 65535.")
        chosen = self._destination(target, run)[0]
        choices = [port, 0] if local_port is None else [local_port]
        if chosen["node"] == LOCAL and port in choices:
            choices.remove(port)  # it would be forwarded to itself
        if not choices:
            raise UsageError(f"Port {port} of `local` is on this machine already.", "Connect to it directly.")
        self._ask_target(chosen, "sessions.reach")
        return Forward(
            lambda: Session(self._links, chosen, "sessions.connect", port=port), choices, self.reporter
        )
