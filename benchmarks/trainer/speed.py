"""Times each trainer's step on the same sequences: `python -m benchmarks.trainer.speed --help`."""

import argparse
import gc
import json
import time
import traceback
from collections.abc import Callable

import torch

from benchmarks.trainer.contenders import CONTENDERS
from benchmarks.trainer.workload import PEAK_TFLOPS, SIZES, Workload, drafter_flop


def seconds_and_anchors(steps: list[Callable[[], int]]) -> tuple[float, int]:
    torch.cuda.synchronize()
    started = time.perf_counter()
    anchors = sum(step() for step in steps)
    torch.cuda.synchronize()
    return time.perf_counter() - started, anchors


def measure(shapes: str, name: str, steps: int, profile: bool) -> None:
    torch.cuda.reset_peak_memory_stats()
    earlier = torch.cuda.memory_allocated()  # what a trainer measured before never gave back
    work = Workload(shapes, torch.device("cuda", 0), {})
    contender = CONTENDERS[name](work)
    for ragged in (False, True):
        batches = work.batches(ragged, steps * 3 if ragged else steps)
        prepared = contender.prepare(batches)
        seconds_and_anchors(prepared[: 6 if ragged else 2])  # enough for the peers to stop recompiling
        compilations = torch._dynamo.utils.counters["stats"]["unique_graphs"]
        seconds, anchors = seconds_and_anchors(prepared)
        if torch._dynamo.utils.counters["stats"]["unique_graphs"] > compilations:
            seconds, anchors = seconds_and_anchors(prepared)
        result = {
            "shapes": shapes,
            "trainer": name,
            "lengths": "ragged" if ragged else "full",
            "step_ms": round(1000 * seconds / len(prepared), 1),
            "anchors_per_second": round(anchors / seconds),
            "peak_gb": round((torch.cuda.max_memory_allocated() - earlier) / 1e9, 1),
        }
        if name == "ours":
            samples = [sample for batch in batches for sample in batch]
            flop = sum(
                drafter_flop(work.shape, len(one.document), len(one.anchors), float(one.anchors.mean()))
                for one in samples
            )
            result["share_of_peak"] = round(flop / seconds / 1e12 / PEAK_TFLOPS, 3)
        print(json.dumps(result), flush=True)
        if profile:
            show_kernels(prepared[:2])


def show_kernels(steps: list[Callable[[], int]]) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        seconds, _ = seconds_and_anchors(steps)
    events = sorted(profiler.key_averages(), key=lambda event: -event.device_time_total)
    print(f"  kernels {sum(event.device_time_total for event in events) / 1e3:.1f} ms of {seconds * 1e3:.1f}")
    for event in events[:40]:
        print(f"  {event.device_time_total / 1e3:8.2f} ms {event.count:5} x {event.key[:150]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SIZES, default=["qwen3-0.6b", "qwen3-8b"])
    parser.add_argument("--trainers", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--steps", type=int, default=6, help="at full length; three times as many ragged")
    parser.add_argument("--profile", action="store_true", help="list the slowest kernels")
    options = parser.parse_args()
    print(torch.cuda.get_device_name(), "torch", torch.__version__, flush=True)
    for shapes in options.shapes:
        for name in options.trainers:
            try:
                measure(shapes, name, options.steps, options.profile)
            except Exception:  # one trainer running out of memory must not cost the others' figures
                print(f"{shapes} {name} failed:\n{traceback.format_exc(limit=-12)}", flush=True)
            torch.compiler.reset()
            gc.collect()
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
