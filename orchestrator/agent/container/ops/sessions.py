"""`exec`, `shell` and `forward`: byte streams carried by long polls."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

from orchestrator.agent.container import environment, workspace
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


def begin(agent: ContainerAgent, name: str, session: Session) -> Reply:
    """Registers a session and answers with its first output, which for a short command is all of it."""
    agent.sessions[name] = session

    def expire() -> None:
        session.close_when_abandoned()
        del agent.sessions[name]

    in_background(expire)
    return _next_part(session, _FIRST_WAIT_SECONDS)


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
) -> Reply:
    """Starts `argv`, or the user's shell if it is empty, at home or in a run's working folder."""
    variables = {**environment.variables(place, ambient), **env}
    cwd = variables["PWD"] if ambient and os.path.isdir(variables.get("PWD", "")) else os.path.expanduser("~")
    if run:
        folder = agent.folder(place, run)
        cwd, status = folder.job_folder(), folder.look()
        if status and status["ended"] and os.path.isdir(folder.work):
            with locked(folder.work):
                workspace.restore(agent.store(place), folder.order()["job"]["snapshot"], folder.work)
        if not os.path.isdir(cwd):
            raise OrchestratorError(f"Run {run} has no working folder.", "It never started, or was deleted.")
    argv = argv or ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"]
    try:
        started = CommandSession(
            environment.activated(place, variables, argv), {**variables, "PWD": cwd}, cwd, terminal
        )
    except OSError as error:
        code, note = environment.failure_to_start(error, argv[0], place["target"])
        return Reply(SessionPart(layout=[], status=code, note=note))
    return begin(agent, session, started)


@operation
def connect(agent: ContainerAgent, place: Place, session: str, port: int) -> Reply:
    try:
        return begin(agent, session, PortSession(port))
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
        found.write(payload) if payload else found.end_input()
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
