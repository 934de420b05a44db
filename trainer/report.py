"""What a run says: lines for people on stdout, metrics as JSON lines in $ORCHESTRATOR_METRICS."""

import json
import math
import os
import sys
import time


def say(message: str) -> None:
    encoding = sys.stdout.encoding  # a path that the locale cannot spell must not end a run
    print(message.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def record(**metrics: float) -> None:
    """Show one line of metrics, and append it to the metrics file if there is one."""
    say("  ".join(f"{name} {_short(value)}" for name, value in metrics.items()))
    if path := os.environ.get("ORCHESTRATOR_METRICS"):
        with open(path, "a") as file:
            file.write(json.dumps(metrics) + "\n")


def _short(value: float) -> str:
    return f"{value:.0f}" if math.isfinite(value) and abs(value) >= 1000 else f"{value:.4g}"


class Progress:
    """Counts long work aloud, every few seconds."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._last = time.monotonic()

    def update(self, done: int) -> None:
        if time.monotonic() - self._last > 10:
            self._last = time.monotonic()
            say(f"{self._what}: {done:,}")
