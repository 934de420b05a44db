"""`exec`, `shell` and `forward`: byte streams carried by long polls."""

from __future__ import annotations

import contextlib
import fcntl
import os
from typing import TYPE_CHECKING

from orchestrator.agent.container import environment, shells, workspace
from orchestrator.agent.container.folder import RunFolder
from orchestrator.agent.container.sessions import END, CommandSession, PortSession, Session
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.files import locked
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.parallel import in_background
from orchestrator.protocol.records import Place, SessionPart
from orchestrator.protocol.server import operation

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent

_FIRST_WAIT_SECONDS = 0.03


def begin(agent: ContainerAgent, name: str, session: Session, wait: float = _FIRST_WAIT_SECONDS) -> Reply:
    """Registers a session and answers with its first output, which for a short command is all of it."""
    agent.sessions[name] = session

    def expire() -> None:
        session.close_when_abandoned()
        del agent.sessions[name]

    in_background(expire)
    return _next_part(session, wait)


def _next_part(session: Session, wait: float) -> Reply:
    parts = session.read(wait)
    ended = bool(parts) and parts[-1][0] == END
    if ended:
        session.close()
    layout = [[channel, len(data)] for channel, data in parts if data]
    part = SessionPart(layout=layout, status=session.status if ended else None, note=None)
    return Reply(part, b"".join(data for _, data in parts))


def _find(agent: ContainerAgent, name: str) -> Session:
    if name not in agent.sessions:
        raise OrchestratorError(
            "The command's connection was interrupted.", "For long work, use `orchestrator run`."
        )
    agent.sessions[name].keep_alive()
    return agent.sessions[name]


def _enter_run(agent: ContainerAgent, place: Place, folder: RunFolder, holds: contextlib.ExitStack) -> str:
    """A run's working folder, with the code that was tidied away put back, and kept there by `holds`."""
    status = folder.look()
    if status and status["started"] and os.path.isdir(folder.work):
        holder = workspace.holder_of(folder)  # the code of a run that was resumed would displace its own
        holds.enter_context(locked(holder.order_file, fcntl.LOCK_SH))
        if (latest := holder.look()) and latest["ended"]:
            with locked(holder.work):
                workspace.restore(agent.store(place), holder.order()["job"]["snapshot"], holder.work)
        if os.path.isdir(folder.job_folder()):
            return os.path.normpath(folder.job_folder())
    raise OrchestratorError(f"Run {folder.id} has no working folder.", "It never started, or was deleted.")


@operation
def command(
    agent: ContainerAgent,
    place: Place,
    session: str,
    argv: list[str],
    env: dict[str, str],
    ambient: dict[str, str] | None,
    terminal: list[int] | None,
    run: str | None = None,
    lease: str | None = None,
) -> Reply:
    """Starts `argv`, or a shell if it is empty, at home or in a run's working folder.

    `lease` is a placeholder run. It lasts as long as the command, and the command no longer than it.
    """
    variables = environment.variables(place, ambient)
    cwd = variables["PWD"] if ambient and os.path.isdir(variables.get("PWD", "")) else os.path.expanduser("~")
    with contextlib.ExitStack() as holds:
        if run:
            cwd = _enter_run(agent, place, agent.folder(place, run), holds)
            variables.update(agent.folder(place, run).order()["job"]["env"])
        variables.update(env, PWD=cwd)
        if lease:
            holds.callback(os.close, shells.keep_lease(agent.folder(place, lease)))
        argv = argv or shells.command(agent.home, place["target"], terminal is not None)
        try:
            started = CommandSession(environment.activated(place, variables, argv), variables, cwd, terminal)
        except OSError as error:
            code, note = environment.failure_to_start(error, argv[0], place["target"])
            return Reply(SessionPart(layout=[], status=code, note=note))
        started.holds = holds.pop_all()
    if lease:
        in_background(lambda: shells.end_with_lease(agent.folder(place, lease), started))
    return begin(agent, session, started)


@operation
def reach(agent: ContainerAgent, place: Place) -> None:
    """Answers, which shows that the container is up."""


@operation
def connect(agent: ContainerAgent, place: Place, session: str, port: int) -> Reply:
    try:
        return begin(agent, session, PortSession(port), wait=0)
    except OSError:
        raise OrchestratorError(
            f"Nothing listens on port {port} of {place['target']}.", "Start the server there, then reload."
        ) from None


@operation
def read(agent: ContainerAgent, place: Place, session: str, wait: float) -> Reply:
    return _next_part(_find(agent, session), wait)


@operation
def write(agent: ContainerAgent, place: Place, session: str, payload: bytes = b"") -> bool:
    """No payload ends the input. False once the other side takes no more."""
    found = _find(agent, session)
    try:
        if payload:
            found.write(payload)
        else:
            found.end_input()
    except (OSError, ValueError):
        return False
    return True


@operation
def resize(agent: ContainerAgent, place: Place, session: str, rows: int, columns: int) -> None:
    found = _find(agent, session)
    if isinstance(found, CommandSession):
        found.resize(rows, columns)


@operation
def keep_alive(agent: ContainerAgent, place: Place, session: str) -> None:
    _find(agent, session)


@operation
def close(agent: ContainerAgent, place: Place, session: str) -> None:
    with contextlib.suppress(OrchestratorError):
        _find(agent, session).close()
