"""Shows on a GPU that the fast paths learn as the plain one does, with no download.

Trains a small target on the Python sources installed beside torch, has the pipeline generate its answers,
then fits a drafter on each path, for the same steps.
"""

import argparse
import json
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from shutil import copytree

import torch
from transformers import AutoModelForCausalLM, Qwen3Config

from benchmarks.trainer.runs import train
from tests.trainer.tiny import make_tokenizer

PATHS = {"plain": "compile=false", "fast": "compile=true", "fp8": "precision=fp8"}


def make_target(folder: Path, prompts: Path, steps: int, count: int, device: str) -> None:
    sources = sorted(Path(torch.__file__).parent.rglob("*.py"))[::2]
    texts = [path.read_text() for path in sources if 2000 < path.stat().st_size < 50000]
    tokenizer = make_tokenizer("{% for message in messages %}{{ message.content }}{% endfor %}")
    tokenizer = tokenizer.train_new_from_iterator(texts[::4], 4000, show_progress=False)
    stream = torch.tensor([id for ids in tokenizer(texts)["input_ids"] for id in ids], device=device)
    config = Qwen3Config(
        vocab_size=4096,
        hidden_size=512,
        intermediate_size=1536,
        num_hidden_layers=8,
        num_attention_heads=8,
        num_key_value_heads=4,
        head_dim=64,
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.5e-3, total_steps=steps)
    for _ in range(steps):
        starts = torch.randint(len(stream) - 256, (64 if device == "cuda" else 1, 1), device=device)
        batch = stream[starts + torch.arange(256, device=device)]
        with torch.autocast(device, torch.bfloat16):
            loss = model(batch, labels=batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    print(f"target: {len(stream):,} tokens of text, final loss {loss.item():.2f}", flush=True)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    chance, text = random.Random(0), stream.tolist()
    cuts = [
        text[start : start + chance.randint(32, 128)]
        for start in chance.sample(range(len(text) - 128), count)
    ]
    prompts.write_text("".join(json.dumps({"prompt": tokenizer.decode(cut)}) + "\n" for cut in cuts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600, help="for the target and for each drafter")
    parser.add_argument("--prompts", type=int, default=4096)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, device = Path(name), "cuda" if torch.cuda.is_available() else "cpu"
        make_target(folder / "target", folder / "prompts.jsonl", options.steps, options.prompts, device)
        common = [f"model={folder}/target", f"data={folder}/prompts.jsonl", "max_new_tokens=96"]
        train(folder / "answers", *common, "stage=generate", "generate_batch=2048")
        common += [f"steps={options.steps}", "layers=3", "batch_size=8", "anchors=64", "lr=1e-3"]
        common += ["eval_samples=200", "eval_tokens=96", "eval_prompts=4", "log_every=200"]

        def fit(path: str, seed: int) -> None:
            place = copytree(folder / "answers", folder / f"{path}-{seed}")
            run = train(place, *common, PATHS[path], f"seed={seed}")
            last = {key: run.values(key)[-1] for key in ("tau", "loss", "decode_tau", "decode_identical")}
            print(
                json.dumps({"path": path, "seed": seed, "untrained": run.values("tau")[0], **last}),
                flush=True,
            )

        with ThreadPoolExecutor(len(PATHS) * options.seeds) as pool:
            fits = [pool.submit(fit, path, seed) for seed in range(options.seeds) for path in PATHS]
        for future in fits:
            future.result()


if __name__ == "__main__":
    main()
