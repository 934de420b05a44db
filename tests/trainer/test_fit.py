import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import trainer
from trainer.errors import UsageError
from trainer.files import Output
from trainer.training import checkpoint as checkpoints
from trainer.training.checkpoint import Checkpoint
from trainer.training.optimizer import State, learning_rate
from trainer.training.team import Team

CHECKPOINT = Path("output/checkpoint.safetensors")
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def test_it_learns_and_exports(train):
    result = train("workers=3", "steps=60", "lr=1e-2", "eval_every=30", "anchors=16")
    losses, taus = result.values("loss"), result.values("tau")
    assert losses[-1] < losses[0] / 2
    assert len(taus) == 3 and taus[0] < 1.1 and taus[-1] > 2
    assert min(result.values("anchors_per_second") + result.values("tokens_per_second")) > 0
    assert result.values("decode_identical") == [1]
    assert '"num_speculative_tokens": 3}' in result.out and "--speculative-num-draft-tokens 4" in result.out


def test_the_export_has_the_engines_format(train, target_folder):
    train("stage=fit,export", "sliding_layers=1", "sliding_window=8")
    tensors = load_file("output/drafter/model.safetensors")
    layer = {
        "input_layernorm": (32,),
        "post_attention_layernorm": (32,),
        "self_attn.q_proj": (64, 32),
        "self_attn.k_proj": (32, 32),
        "self_attn.v_proj": (32, 32),
        "self_attn.o_proj": (32, 64),
        "self_attn.q_norm": (16,),
        "self_attn.k_norm": (16,),
        "mlp.gate_proj": (64, 32),
        "mlp.up_proj": (64, 32),
        "mlp.down_proj": (32, 64),
    }
    wanted = {f"layers.{n}.{name}.weight": size for n in (0, 1) for name, size in layer.items()}
    wanted |= {"fc.weight": (32, 64), "hidden_norm.weight": (32,), "norm.weight": (32,)}
    assert {name: tensor.shape for name, tensor in tensors.items()} == wanted
    trained = load_file(CHECKPOINT)
    torch.testing.assert_close(tensors, {name: trained[f"weights.{name}"].bfloat16() for name in wanted})
    config = json.loads(Path("output/drafter/config.json").read_text())
    assert {path.stat().st_mode for path in Path("output/drafter").iterdir()} == {
        Path("metrics.jsonl").stat().st_mode
    }
    theta = json.loads((target_folder / "config.json").read_text())["rope_parameters"]["rope_theta"]
    assert config["rope_theta"] == config["rope_parameters"]["rope_theta"] == theta
    assert config["dflash_config"] == {"mask_token_id": 259, "target_layer_ids": [1, 3]}
    assert (config["architectures"], config["model_type"]) == (["DFlashDraftModel"], "qwen3")
    assert (config["block_size"], config["num_target_layers"], config["head_dim"]) == (4, 6, 16)
    assert (config["layer_types"], config["sliding_window"]) == (["sliding_attention", "full_attention"], 8)


def before_update(monkeypatch, step, action):
    update = State.update

    def patched(self, *arguments):
        if self.step == step:
            action(self)
        update(self, *arguments)

    monkeypatch.setattr(State, "update", patched)


def test_term_saves_and_the_restart_matches_an_unbroken_run(train, monkeypatch):
    settings = ("stage=fit", "steps=14", "workers=3", "log_every=1", "anchors=9")
    unbroken = train(*settings, "output=unbroken")
    with monkeypatch.context() as patch:
        before_update(patch, 4, lambda _: os.kill(os.getpid(), signal.SIGTERM))
        first = train(*settings, status=143)
    assert Checkpoint(CHECKPOINT).step == 5
    second = train(*settings)
    assert first.values("loss") + second.values("loss") == unbroken.values("loss")
    torch.testing.assert_close(
        load_file(CHECKPOINT), load_file("unbroken/checkpoint.safetensors"), atol=0, rtol=0
    )
    assert "already at step 14" in train(*settings).out


@pytest.mark.parametrize("steps", [4, 9])
def test_a_non_finite_loss_keeps_the_last_good_checkpoint(train, monkeypatch, steps):
    before_update(monkeypatch, 3, lambda state: state.first_moment.fill_(math.inf))
    assert "not finite after step 4" in train(f"steps={steps}", "save_every=2", status=1).err
    assert Checkpoint(CHECKPOINT).step == 2
    assert all(tensor.isfinite().all() for tensor in load_file(CHECKPOINT).values())
    assert not Path("output/drafter").exists()


def test_training_goes_on_while_a_snapshot_is_written(train, monkeypatch):
    moved_on, snapshots = threading.Event(), []

    def slow_save(tensors, path, facts):
        assert moved_on.wait(20)
        snapshots.append(tensors["weights.fc.weight"])
        save_file(tensors, path, facts)

    monkeypatch.setattr(checkpoints, "save_file", slow_save)
    before_update(monkeypatch, 3, lambda _: moved_on.set())
    train("stage=fit", "save_every=2")
    assert len(snapshots) == 2 and not torch.equal(*snapshots)


def test_a_failed_write_leaves_the_earlier_checkpoint(train, monkeypatch):
    train("stage=fit")
    before = CHECKPOINT.read_bytes()

    def fill_disk(tensors, path, facts):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(checkpoints, "save_file", fill_disk)
    assert "No space left" in train("stage=fit", "steps=6", status=1).err
    assert CHECKPOINT.read_bytes() == before and not list(Path("output").glob("*.partial"))


def test_a_checkpoint_is_never_continued_as_something_else(train, chat_file):
    train("stage=fit")
    before = CHECKPOINT.read_bytes()
    Path("less.jsonl").write_text(chat_file.read_text().split("\n", 1)[1])
    assert "layers=2, not 3" in train("layers=3", status=2).err
    assert "batch_size=4, not 2" in train("batch_size=2", status=2).err
    assert "other data" in train("data=less.jsonl", status=2).err
    assert "seed=0, not 1" in train("stage=eval", "seed=1", status=2).err
    with Output(Path("output")).claimed():
        assert "another run" in train(status=2).err
    assert CHECKPOINT.read_bytes() == before
    CHECKPOINT.write_bytes(before[:-9])
    assert "damaged" in train(status=2).err


def test_version_1_checkpoints_open_and_later_ones_are_refused(tmp_path):
    path = Path(__file__).with_name("checkpoint-v1.safetensors")
    checkpoint = Checkpoint(path)
    state = State.fresh(torch.zeros(checkpoint.shape.parameters))
    checkpoint.restore(state)
    assert (state.step, checkpoint.shape.taps, checkpoint.recipe["batch_size"]) == (7, (1,), 4)
    corners = [
        checkpoint.shape.named(flat)["layers.0.mlp.up_proj.weight"][1, 0] for flat in state.buffers.values()
    ]
    assert corners == [26, 126, 226]
    with safe_open(path, "pt") as file:
        save_file(load_file(path), tmp_path / "later", file.metadata() | {"version": "2"})
    with pytest.raises(UsageError, match="Upgrade"):
        Checkpoint(tmp_path / "later")


def test_updates_are_clipped_adamw_on_the_schedule(train, monkeypatch):
    steps, gradients = [], Team.gradients

    def noting(self, *arguments):
        summed, totals = gradients(self, *arguments)
        steps.append(summed / totals[1])
        return summed, totals

    monkeypatch.setattr(Team, "gradients", noting)
    norms = train("stage=fit", "lr=1e-2", "clip=2", "steps=8", "log_every=1").values("grad_norm")
    assert min(norms) < 2 < max(norms)
    saved = Checkpoint(CHECKPOINT)
    weights = saved.shape.initial_weights(0, torch.device("cpu"))
    optimizer = torch.optim.AdamW([weights], weight_decay=0)
    for step, weights.grad in enumerate(steps):
        torch.nn.utils.clip_grad_norm_([weights], 2)
        optimizer.param_groups[0]["lr"] = learning_rate(step, 8, 1e-2, 0.04)
        optimizer.step()
    torch.testing.assert_close(saved.read("weights", torch.empty_like(weights)), weights)
    assert [learning_rate(step, 100, 1, 0.04) for step in (0, 3, 4, 52, 99)] == pytest.approx(
        [0.25, 1, 1, 0.5, 0], abs=1e-3
    )


SABOTAGE = """
import runpy, threading
from trainer.training.worker import Worker

def sabotaged_work(self, packs):
    if threading.current_thread().name.startswith("worker-2"):
        raise RuntimeError("the card fell out")
    threading.Event().wait()

Worker.work = sabotaged_work
runpy.run_module("trainer", run_name="__main__")
"""


def test_a_dying_worker_ends_the_run_though_the_others_hang(settings, tmp_path):
    command = [sys.executable, "-c", SABOTAGE, *settings, "workers=3"]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | ONE_THREAD, capture_output=True, timeout=120
    )
    assert result.returncode == 1
    assert b"in sabotaged_work" in result.stderr and b"fell out\n(in thread worker-2" in result.stderr


def test_two_torchrun_nodes_continue_a_run_as_one_process_would(train, settings, tmp_path):
    common = ("stage=fit,export", "batch_size=3", "warmup=0")
    train(*common, "steps=2")
    for node in ("0", "1"):
        shutil.copytree(Path(trainer.__file__).parent, tmp_path / node / "trainer")
    shutil.copytree("output", "0/output")
    alone = train(*common, "steps=5")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    variables = (
        os.environ | ONE_THREAD | {"ORCHESTRATOR_METRICS": "metrics.jsonl", "GLOO_SOCKET_IFNAME": "lo"}
    )
    arguments = ["-m", "trainer", *settings, *common, "steps=5", "workers=2"]
    nodes = [
        subprocess.Popen([*launcher, f"--node-rank={n}", *arguments], cwd=n, env=variables) for n in "01"
    ]
    try:
        assert [node.wait(200) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    torch.testing.assert_close(load_file("0" / CHECKPOINT), load_file(CHECKPOINT), atol=1e-5, rtol=1e-3)
    *_, last_step, last_tau = map(json.loads, Path("0/metrics.jsonl").read_text().splitlines())
    wanted = (alone.values("loss")[-1], alone.values("tau")[-1])
    assert (last_step["loss"], last_tau["tau"]) == pytest.approx(wanted, rel=1e-5)
    assert Path("0/output/drafter").is_dir() and not Path("1/metrics.jsonl").exists()
