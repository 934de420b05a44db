"""The main job, and each shipped playbook, in a container that has torch but not this product."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.config import inventory_file
from tests.trainer.tiny import make_chat, make_target

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    make_target(folder / "model")
    make_chat(folder / "chat.jsonl")
    return folder


@pytest.fixture
def orch(orch, tiny):
    shutil.copytree(tiny, orch.project, dirs_exist_ok=True)
    assert "playbooks/demo.yaml" in orch.json("examples")
    return orch


def test_the_main_job(orch):
    orch("exec", "--", "python", "-c", "import trainer", status=1)
    orch.write("trainer.py", "raise SystemExit('the project has a trainer of its own')")
    done = orch("train", "model=model", "data=chat.jsonl", "workers=3", "steps=20")
    assert orch("logs", "-f", "last").stdout == done.stdout
    losses = [row["loss"] for row in orch.json("metrics", "last") if "loss" in row]
    assert losses[-1] < losses[0]
    orch("exec", "--run", "last", "--", "test", "-s", "output/drafter/model.safetensors")
    assert "steps" in orch("train", "model=model", "data=chat.jsonl", "stpes=2", status=2).stdout


def test_the_trainer_spans_containers(orch):
    done = orch("train", "-t", "a,b", "model=model", "data=chat.jsonl", "steps=3", "stage=fit")
    assert "[a] step 3" in done.stdout


def test_demo(orch):
    settings = ["model=model", "data=chat.jsonl", "steps=4", "taps=[1]"]
    orch(
        "play",
        "playbooks/demo.yaml",
        *(word for pair in settings for word in ("--set", f"demo.settings.{pair}")),
    )
    assert orch.json("show", "demo")["latest"]["step"] == 4


def test_debug_loop(orch):
    assert "_is_fx_tracing_flag" in orch("play", "playbooks/debug-loop.yaml").stdout


def test_prompts_to_drafter(orch, lab):
    lab.set_gpus(1)
    orch.write(
        "prompts.jsonl", "".join(json.dumps({"prompt": f"Spell {number}"}) + "\n" for number in range(20))
    )
    orch.write("small.yaml", "model: model\nsteps: 2\nmax_new_tokens: 24\ndevice: cpu\n")
    assert (
        "vllm serve" in orch("play", "playbooks/prompts-to-drafter.yaml", "--set", "config=small.yaml").stdout
    )
    assert json.loads((orch.project / "output/drafter/config.json").read_text())["architectures"] == [
        "DFlashDraftModel"
    ]


def test_nightly_sweep_through_the_example_script(orch):
    overrides = ["model=model", "steps=3", "lr.parameters.lr=[1e-4, 1e-3]", "lr.parameters.layers=[1]"]
    argv = [sys.executable, "playbooks/nightly.py", "playbooks/nightly-sweep.yaml", *overrides]
    done = subprocess.run(argv, cwd=orch.project, env=orch.env, capture_output=True, text=True)
    assert done.stdout.startswith("Best: {'lr'"), done.stdout + done.stderr
    assert list(orch.project.glob("results/*/output/drafter/model.safetensors"))


def test_the_inventory_works_as_it_is_and_with_its_comments_made_live(local):
    assert local("--inventory", ROOT / "inventory.yaml", "run", "--", "echo", "here").stdout == "here\n"
    example = "nodes:" + (ROOT / "inventory.yaml").read_text().partition("# nodes:")[2].replace("\n# ", "\n")
    assert inventory_file.parse(example.encode(), "inventory.yaml")["targets"]["gpu-a"]["place"]["gpus"] == 3
