"""`python -m trainer [CONFIG] [key=value...]`"""

import os
import signal
import sys
import traceback
from collections.abc import Sequence

from trainer.arguments import parse, usage
from trainer.errors import TrainerError


def main(arguments: Sequence[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(usage())
        return 0
    try:
        config = parse(arguments)
        # Imported late, so that a mistyped key is reported without waiting for torch.
        from trainer.pipeline import run

        run(config)
    except TrainerError as error:
        print(f"trainer: {error}", file=sys.stderr)
        return error.status
    except ModuleNotFoundError as error:
        print(f"trainer: {sys.executable} has no {error.name}. Install it with pip.", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"trainer: {error}. Put that right, then run the same command to continue.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    # Workers and the target share the cores, so an idle OpenMP thread must sleep instead of spinning.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        status = main(sys.argv[1:])
    except Exception:
        traceback.print_exc()
        status = 1
    if status:
        # A normal exit would wait for the other threads, which may be stuck on a device.
        sys.stdout.flush()
        os._exit(status)
