"""The exact command line and environment of a job."""

from __future__ import annotations

import os

from orchestrator.agent.container import environment
from orchestrator.agent.container.folder import RunFolder
from orchestrator.agent.container.stacks import HOOK_FOLDER
from orchestrator.agent.container.store import Store
from orchestrator.agent.container.supervisor.editables import shadowed_roots
from orchestrator.protocol.records import Order

# `-m trainer` would prefer a trainer.py of the project's own to the one that we shipped.
_RUN_BUNDLED = (
    "import runpy, sys; sys.path[0] = sys.argv.pop(1); runpy.run_module('trainer', run_name='__main__', "
    "alter_sys=True)"
)
_GANG_SCRIPT = os.path.join(os.path.dirname(HOOK_FOLDER), "scripts", "gang.py")


def variables(
    folder: RunFolder, order: Order, attempt: int, secrets: dict[str, str], ambient: dict[str, str] | None
) -> dict[str, str]:
    caches, threads = Store(folder.runs_dir).caches, str(order["placement"]["threads"])
    env = {
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        # Libraries count the node's CPUs, not the container's share.
        "OMP_NUM_THREADS": threads,
        "TORCHINDUCTOR_COMPILE_THREADS": str(min(32, order["placement"]["threads"])),
        "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor",
        "TRITON_CACHE_DIR": f"{caches}/triton",
        **environment.variables(order["place"], ambient),
        **order["job"]["env"],
        **secrets,
        "PWD": os.path.normpath(folder.job_folder()),
        "CUDA_VISIBLE_DEVICES": ",".join(order["placement"]["gpus"]),
        "ORCHESTRATOR_RUN_ID": folder.id,
        "ORCHESTRATOR_ATTEMPT": str(attempt),
        "ORCHESTRATOR_METRICS": folder.metrics,
        "ORCHESTRATOR_STACKS": folder.stack_dumps,
    }
    env["PYTHONPATH"] = ":".join(
        filter(None, (HOOK_FOLDER, env.get("PYTHONPATH"), *shadowed_roots(folder.work, env)))
    )
    return env


def command(folder: RunFolder, order: Order, env: dict[str, str]) -> list[str]:
    job = order["job"]
    argv = job["command"]
    if job["trainer"]:
        argv = [argv[0], "-c", _RUN_BUNDLED, folder.bundle, *argv[3:]]
    if gang := job["gang"]:
        # The trainer spreads over a container's GPUs with threads; any other script gets a process for each.
        per_member = 1 if job["trainer"] else max(1, len(order["placement"]["gpus"]))
        where = [
            gang["id"],
            gang["address"],
            *map(str, (gang["port"], gang["rank"], gang["size"], per_member)),
        ]
        argv = ["python3", _GANG_SCRIPT, *where, *argv]
    return environment.activated(order["place"], env, argv)
