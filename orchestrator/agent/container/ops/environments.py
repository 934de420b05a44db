"""`env sync`."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from typing import TYPE_CHECKING

from orchestrator.agent.container import env_sync, environment, workspace
from orchestrator.agent.container.ops.sessions import begin
from orchestrator.agent.container.sessions import CommandSession
from orchestrator.protocol.frames import Reply
from orchestrator.protocol.recipes import Recipe
from orchestrator.protocol.records import Place, SessionPart
from orchestrator.protocol.server import operation

if TYPE_CHECKING:
    from orchestrator.agent.container.agent import ContainerAgent


@operation
def sync(
    agent: ContainerAgent,
    place: Place,
    session: str,
    snapshot: str,
    recipe: Recipe,
    force: bool,
    env: dict[str, str],
    ambient: dict[str, str] | None,
) -> Reply:
    """Starts the installer as a session. If there is nothing to do, that ends at once, with a note."""
    store = agent.store(place)
    prefix = environment.from_home(place["venv"]) if place["venv"] else environment.prefix_of(place)
    assert prefix
    wanted = env_sync.fingerprint(store, snapshot, recipe)
    if not force and env_sync.is_current(prefix, wanted):
        return Reply(SessionPart(layout=[], status=0, note="unchanged"))
    with contextlib.ExitStack() as holds:
        env_sync.take(prefix, place["target"], holds)
        # Beside the runs: wheels unpack to gigabytes, and /tmp is on the small root disk.
        scratch = tempfile.mkdtemp(".tmp", "sync-", store.path)
        holds.callback(shutil.rmtree, scratch, ignore_errors=True)
        root = f"{scratch}/project"
        workspace.check_out(store, snapshot, root)
        env_sync.lay_over(recipe, root)
        # A venv is made from the system's Python, and may not exist yet.
        variables = {**environment.variables({**place, "venv": None}, ambient), "TMPDIR": scratch, **env}
        variables.pop("VIRTUAL_ENV", None)
        argv = ["sh", "-c", env_sync.script(recipe, prefix, root, variables["PATH"])]
        installer = CommandSession(
            environment.activated(place, variables, argv),
            variables,
            os.path.dirname(os.path.join(root, recipe["source"])),
            terminal=None,
            on_success=lambda: env_sync.mark_current(prefix, wanted),
        )
        installer.holds = holds.pop_all()
    installer.end_input()
    return begin(agent, session, installer)
