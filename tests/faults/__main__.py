"""The long form: python -m tests.faults --faults 1000 --seed 1"""

import argparse
import functools
import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.faults import faults, history, product
from tests.lab import missing_requirements


def _listed(counts):
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))


def _name(fault):
    return getattr(fault, "func", fault).__name__


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument(
        "--seed", type=int, default=1, help="of the first history; each next one has one more"
    )
    parser.add_argument("--per-history", type=int, default=50, metavar="FAULTS")
    parser.add_argument("--labs", type=int, default=1, help="how many histories to play at once")
    parser.add_argument("--only", nargs="+", choices=sorted(set(map(_name, faults.WEIGHTS))), metavar="FAULT")
    given = parser.parse_args()
    if missing := missing_requirements():
        sys.exit(missing)
    folder = Path(tempfile.mkdtemp(prefix="faults-"))
    versions = product.copy_versions(folder)

    kinds = {
        fault: weight
        for fault, weight in faults.WEIGHTS.items()
        if not given.only or _name(fault) in given.only
    }

    def play(seed):
        count = min(given.faults, given.per_history)
        story = functools.partial(history.disturb, seed=seed, count=count, kinds=kinds)
        outcome = history.play(folder / str(seed), versions, story)
        summary = f"seed {seed}: {outcome.faults.total()} faults; runs: {_listed(outcome.runs)}"
        print(summary, *outcome.violations, sep="\n  ", flush=True)
        if not outcome.violations:
            shutil.rmtree(folder / str(seed))
        return outcome

    with ThreadPoolExecutor(given.labs) as labs:
        outcomes = list(labs.map(play, range(given.seed, given.seed - (-given.faults // given.per_history))))
    struck, runs = (
        sum((getattr(outcome, name) for outcome in outcomes), Counter()) for name in ("faults", "runs")
    )
    violations = sum(len(outcome.violations) for outcome in outcomes)
    print(f"\n{struck.total()} faults: {_listed(struck)}.\n{runs.total()} runs: {_listed(runs)}.")
    print(f"{sum(outcome.commands for outcome in outcomes)} commands, {violations} violations.")
    if violations:
        sys.exit(f"The evidence is in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
