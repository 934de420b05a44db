"""An interactive shell, and its tie to the run that holds its GPUs."""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
import time

from orchestrator.agent.container.folder import RunFolder
from orchestrator.agent.container.sessions import CommandSession
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.files import is_locked, locked, write_atomically
from orchestrator.protocol.placeholder import PATIENCE_SECONDS, PIPE

# A .bashrc often activates conda's base, changes folder or picks GPUs. Our choices come after it.
_STARTUP = b"""\
orchestrator_prefix=${VIRTUAL_ENV:-$CONDA_PREFIX} orchestrator_folder=$PWD
orchestrator_gpus=${CUDA_VISIBLE_DEVICES-unset}
[ -r ~/.bashrc ] && . ~/.bashrc
[ -n "$orchestrator_prefix" ] && PATH=$orchestrator_prefix/bin:$PATH
[ "$orchestrator_gpus" = unset ] || export CUDA_VISIBLE_DEVICES=$orchestrator_gpus
cd -- "$orchestrator_folder"
unset orchestrator_prefix orchestrator_folder orchestrator_gpus
PS1='(${ORCHESTRATOR_TARGET}) '$PS1
"""


def command(home: str, target: str, interactive: bool) -> list[str]:
    bash = shutil.which("bash")
    if not (bash and interactive):
        return [bash or "/bin/sh"]
    write_atomically(f"{home}/bashrc", _STARTUP, durable=False)
    return ["/usr/bin/env", f"ORCHESTRATOR_TARGET={target}", bash, "--rcfile", f"{home}/bashrc"]


def keep_lease(placeholder: RunFolder) -> int:
    """A descriptor that keeps the placeholder alive. The kernel closes it even if this agent is killed."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while is_locked(placeholder.lock) and time.monotonic() < deadline:
        try:
            return os.open(f"{placeholder.work}/{PIPE}", os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENXIO):  # its Python is still starting
                raise
        time.sleep(0.01)
    raise OrchestratorError(
        f"Run {placeholder.id}, which was to hold the shell's GPUs, has ended.",
        f"`orchestrator logs {placeholder.id}` says why.",
    )


def end_with_lease(placeholder: RunFolder, shell: CommandSession) -> None:
    with locked(placeholder.lock, fcntl.LOCK_SH):  # free once its supervisor is gone
        pass
    shell.hang_up()
