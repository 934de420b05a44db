"""Programs for the environment's own Python, which has torch or Optuna but nothing of ours.

Each reads one JSON document from stdin and prints one as its last line.
"""

from __future__ import annotations

import json
import os
import subprocess
from typing import Any

from orchestrator.agent.container import environment
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.records import Place


def run_script(name: str, place: Place, env: dict[str, str], question: Any, timeout: float) -> Any:
    script = os.path.join(os.path.dirname(os.path.abspath(__file__)), f"{name}.py")
    argv = environment.activated(place, env, [environment.python_of(place, env), script])
    try:
        done = subprocess.run(
            argv,
            input=json.dumps(question),
            env=env,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise OrchestratorError(f"no answer in {timeout:.0f} s") from None
    if done.returncode:
        last_words = done.stderr.strip().rpartition("\n")[2][:300]
        raise OrchestratorError(last_words or f"Python ended with status {done.returncode}")
    return json.loads(done.stdout.strip().rpartition("\n")[2])
