"""Times the shipped loop on a GPU: loading, the target, the threads and start-up, on ragged lengths.

Each RUN is WORKERS:STEPS. The first has an empty compile cache; the rest reuse it from other folders.
"""

import argparse
import json
import random
import string
import tempfile
from itertools import islice
from pathlib import Path
from statistics import harmonic_mean

import torch
from transformers import AutoModelForCausalLM

from benchmarks.trainer.runs import train
from benchmarks.trainer.workload import (
    ANCHORS,
    BATCH,
    PEAK_TFLOPS,
    SIZES,
    drafter_flop,
    lengths,
    target_config,
    target_flop,
)
from tests.trainer.tiny import make_tokenizer
from trainer.config import Config
from trainer.model.shape import drafter_shape

SEQUENCES = 2000


def make_inputs(shapes: str, folder: Path) -> None:
    """A target of random weights, and conversations in which a letter is a token."""
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(target_config(shapes), dtype=torch.bfloat16)
    model.save_pretrained(folder / "target")
    make_tokenizer("{% for message in messages %}{{ message.content }}{% endfor %}").save_pretrained(
        folder / "target"
    )
    chance = random.Random(0)
    with (folder / "chat.jsonl").open("w") as file:
        for sizes in islice(lengths(ragged=True), SEQUENCES):
            prompt, response = ("".join(chance.choices(string.ascii_letters, k=size)) for size in sizes)
            print(json.dumps({"prompt": prompt, "response": response}), file=file)


def flop_per_anchor(shapes: str) -> float:
    """Of drafter and target together."""
    shape = drafter_shape(Config(model=shapes, data="random"), target_config(shapes), 0)
    sizes = [(p + r, min(ANCHORS, r - 1), p + r / 2) for p, r in islice(lengths(ragged=True), SEQUENCES)]
    flop = sum(drafter_flop(shape, *size) + target_flop(shape, size[0]) for size in sizes)
    return flop / sum(size[1] for size in sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", choices=SIZES)
    parser.add_argument("runs", nargs="+", metavar="RUN")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_inputs(options.shapes, folder)
        torch.cuda.empty_cache()
        caches = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor", "TRITON_CACHE_DIR": f"{folder}/triton"}
        common = [f"model={folder}/target", f"data={folder}/chat.jsonl", "stage=fit", f"batch_size={BATCH}"]
        common += [f"pack_anchors={SIZES[options.shapes][-1]}", "eval_samples=4", *options.set]
        for number, text in enumerate(options.runs):
            workers, steps = map(int, text.split(":"))
            settings = [f"workers={workers}", f"steps={steps}", f"log_every={max(1, steps // 10)}"]
            run = train(folder / f"run-{number}", *common, *settings, environment=caches)
            speed = harmonic_mean(run.values("anchors_per_second")[1:])  # from the end of step 1
            result = {
                "shapes": options.shapes,
                "workers": workers,
                "steps": run.values("step")[-1],
                "compile_cache": "warm" if number else "cold",
                "launch_to_first_step_seconds": round(run.first_step_seconds, 1),
                "anchors_per_second": round(speed),
                "share_of_peak": round(speed * flop_per_anchor(options.shapes) / 1e12 / PEAK_TFLOPS, 3),
            }
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
