"""Every Python of a job loads this through PYTHONPATH, so `orchestrator stacks` needs nothing installed."""

import contextlib
import faulthandler
import importlib.machinery
import importlib.util
import os
import signal
import sys


def _listen() -> None:
    # SIGURG is ignored by default, so asking kills nothing. The handler is C, so it works in a deadlock.
    with contextlib.suppress(KeyError, OSError):
        dumps = os.open(os.environ["ORCHESTRATOR_STACKS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        faulthandler.register(signal.SIGURG, dumps, all_threads=True)


def _step_aside() -> None:
    """Runs the environment's own sitecustomize, which this one hides."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    _listen()
    _step_aside()
