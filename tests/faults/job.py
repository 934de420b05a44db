"""The job of every history. It keeps its own ledger, on a disk that is never filled."""

import contextlib
import hashlib
import json
import os
import random
import sys
import time

LEDGER = "/tmp/ledger.jsonl"
TICK_SECONDS = 0.1
AWKWARD_ARGUMENTS = ["", "two words", "$HOME `id`", "'\"\\", "--json", "é\n*"]
OUT_OF_MEMORY = 7  # the exit status that comes with a traceback
TRACEBACK = b"""Traceback (most recent call last):
  File "job.py", line 1, in <module>
torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.
"""


def output(token, attempt, ticks, status):
    """What an attempt prints, a piece for each tick."""
    chance = random.Random(f"{token} {attempt}")
    sizes = [chance.choice([8, 8, 300, 40_000]) for _ in range(ticks)]
    pieces = [b"\0\xff\r " + chance.randbytes(size).hex("\n", 50).encode() + b"\n" for size in sizes]
    return [*pieces, TRACEBACK] if status == OUT_OF_MEMORY else pieces


def result(token):
    chance = random.Random(token)
    return chance.randbytes(chance.choice([100, 100, 50_000, 2_200_000]))


def note(event, **facts):
    run, attempt = os.environ["ORCHESTRATOR_RUN_ID"], int(os.environ["ORCHESTRATOR_ATTEMPT"])
    # The monotonic clock is the same on the whole lab, and no fault moves it.
    entry = {"event": event, "run": run, "attempt": attempt, "time": time.monotonic(), **facts}
    with open(LEDGER, "ab", buffering=0) as ledger:
        ledger.write(b"\n" + json.dumps(entry).encode())


def main(token, ticks, status, *_):
    with open("version.txt", "r+") as file:
        note(
            "start",
            arguments=sys.argv[1:],
            version=file.read(),
            gpus=os.environ["CUDA_VISIBLE_DEVICES"],
            secret=hashlib.sha256(os.environ.get("TOKEN", "").encode()).hexdigest(),
        )
        file.seek(0)
        file.write("overwritten")
    with contextlib.suppress(OSError):
        with open("result.bin", "wb") as file:
            file.write(result(token))
        with open(os.environ["ORCHESTRATOR_METRICS"], "a") as file:
            file.write('{"step": 1, "loss": 0.5}\n')
        note("wrote")
    printed = 0
    for number, piece in enumerate(
        output(token, int(os.environ["ORCHESTRATOR_ATTEMPT"]), int(ticks), int(status))
    ):
        with contextlib.suppress(BrokenPipeError):  # without a supervisor, it stays on its GPUs
            printed += os.write(1 + number % 2, piece)
        time.sleep(TICK_SECONDS)
        note("tick", printed=printed)
    note("end")
    os._exit(int(status))


if __name__ == "__main__":
    main(*sys.argv[1:])
