"""How busy a sweep keeps 8 stand-in GPUs, beside `xargs -P 8` over ssh and `pct exec`; and what a
long history costs.

    python -m benchmarks.sweeps [--trials 200] [--history 10000]

Each trial notes its own start and end, so both sides are measured in the same way.
"""

import argparse
import itertools
import json
import statistics
import time

from benchmarks.bench import Bench, bench, header, medians, row, verdict

GPUS = 8
TRIAL = 'a=$(date +%s.%N); sleep 1; echo loss=1; echo "$CUDA_VISIBLE_DEVICES $a $(date +%s.%N)" >> /tmp/spans'


def occupancy(rig: Bench, trials: int) -> tuple[float, float]:
    """The share of the time in which the GPUs were busy, and the median gap between trials in ms."""
    path = rig.lab.container_path(200, "/tmp/spans")
    spans = sorted(
        (gpu, float(start), float(end)) for gpu, start, end in map(str.split, path.read_text().splitlines())
    )
    path.unlink()
    assert len(spans) == trials
    whole = max(span[2] for span in spans) - min(span[1] for span in spans)
    gaps = [after[1] - before[2] for before, after in itertools.pairwise(spans) if before[0] == after[0]]
    assert min(gaps) > 0, "two trials shared a GPU"
    return sum(end - start for _, start, end in spans) / (whole * GPUS), statistics.median(gaps) * 1000


def playbook(rig: Bench, trials: int, script: str) -> str:
    step = {
        "name": "s",
        "command": ["sh", "-c", script, "{n}"],
        "parameters": {"n": list(range(trials))},
        "minimize": "loss",
    }
    return str(rig.person.write("sweep.yaml", json.dumps([{"sweep": step}])))


def add_history(rig: Bench, count: int) -> None:
    """Finished runs, as copies of a real one's record."""
    (state,) = rig.lab.node_path("/root/.local/state/pct-orchestrator").glob("node-*")
    record = json.loads(next((state / "runs/finished").iterdir()).read_text())
    with open(state / "history.jsonl", "a") as history:
        for number in range(count):
            copy = {
                **record,
                "id": f"{count + number:010x}",
                "name": f"old-{number}",
                "trial": None,
                "parent": None,
            }
            (state / f"runs/finished/{copy['id']}.json").write_text(json.dumps(copy))
            print(json.dumps([copy["id"], "run", copy["owner"], copy["project"], copy["name"]]), file=history)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--history", type=int, default=10_000)
    given = parser.parse_args()
    with bench(round_trip_ms=20, gpus=GPUS) as rig:
        rig.cli("run", "--", "true")()
        header("Way", "GPUs busy", "Gap between trials, ms", "Shorter by", "`ps`, ms")
        rig.person.write(
            "trial.sh", rig.inside(f"CUDA_VISIBLE_DEVICES=SLOT; {TRIAL}").replace("SLOT", "'$SLOT'")
        )
        rig.shell(f"seq {given.trials} | xargs -P {GPUS} -n 1 --process-slot-var=SLOT sh trial.sh")()
        busy, peer_gap = occupancy(rig, given.trials)
        row("xargs", f"{busy:.1%}", peer_gap, "", "")
        for history in (0, given.history):
            if history:
                add_history(rig, history)
            rig.cli("play", playbook(rig, given.trials, TRIAL))()
            busy, gap = occupancy(rig, given.trials)
            listing = medians({"ps": rig.cli("ps")}, 9)["ps"]
            row(
                f"Sweep, after {history:,} more runs",
                f"{busy:.1%}" + ("" if busy >= 0.9 else ", **missed** 90%"),
                gap,
                verdict(peer_gap / gap, 4),
                listing,
            )
        started = time.perf_counter()
        rig.cli("play", "--detach", playbook(rig, 1000, "sleep 100"))()
        print(f"\nSubmitting 1,000 trials: {time.perf_counter() - started:.2f} s.")


if __name__ == "__main__":
    main()
