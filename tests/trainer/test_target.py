import json
import shutil
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.trainer.tiny import make_target
from trainer.config import Config
from trainer.data.corpus import Document
from trainer.errors import UsageError
from trainer.hardware import Hardware, choose_hardware
from trainer.target.cache import Cache
from trainer.target.loading import Target
from trainer.target.online import OnlineTarget
from trainer.target.supply import Supply

CPU = torch.device("cpu")


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_packed_states_from_two_threads_equal_transformers_own(tmp_path, family):
    model = Target(str(make_target(tmp_path, family))).load(torch.float32)
    chance = np.random.default_rng(0)
    documents = [Document(chance.integers(250, size=n), np.ones(n, bool)) for n in (7, 600, 30, 2, 41, 9, 12)]
    wanted = [
        model(torch.from_numpy(one.tokens)[None], output_hidden_states=True).hidden_states
        for one in documents
    ]
    model.model.layers[4].mlp = model.model.norm = model.lm_head = None  # past the last tap
    supply = Supply.online(model, (0, 3), Hardware((), (CPU, CPU), torch.float32), 600)
    found = [one for _, states in supply.stream([documents[:5], [], documents[5:]], list) for one in states]
    supply.close()
    torch.testing.assert_close(
        found, [torch.cat([one[1][0], one[4][0]], 1) for one in wanted], atol=1e-3, rtol=1e-3
    )


def test_the_supply_works_only_one_batch_ahead(target_folder):
    model = Target(str(target_folder)).load(torch.float32)
    supply, batches = Supply.online(model, (1,), Hardware((), (CPU,), torch.float32), 9), iter(range(100))
    assert next(supply.stream(batches, lambda _: [])) == (0, [])
    assert next(batches) == 2
    supply.close()


def test_cached_training_equals_online_and_needs_no_target(train, monkeypatch):
    online = train("output=online", "stage=fit")
    train("stage=cache")
    monkeypatch.delattr(OnlineTarget, "__call__")
    assert train("stage=fit", "cache=true").values("loss") == pytest.approx(online.values("loss"), rel=1e-4)


def test_the_cache_resumes_and_follows_the_taps(train, monkeypatch):
    states = Path("output/cache/states.bin")
    train("stage=cache")
    whole, fill = states.read_bytes(), Cache.fill
    train("stage=cache", "taps=0,2")
    assert states.read_bytes() != whole
    with monkeypatch.context() as patch:
        patch.setattr(Cache, "fill", lambda self, batches: fill(self, [next(batches)]))
        train("stage=cache")
    states.write_bytes(states.read_bytes() + b"torn")
    assert states.stat().st_size < len(whole)
    train("stage=cache")
    assert states.read_bytes() == whole


def test_the_cache_checks_disk_space_first(train, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("usage", "free")(1000))
    assert "cache=false" in train("cache=true", status=1).err
    assert list(Path("output/cache").iterdir()) == []


def test_the_mask_token_is_one_that_the_data_lacks(target_folder):
    target = Target(str(target_folder))
    assert target.mask_token([0]) == 259
    target.config.vocab_size = 259
    assert target.mask_token([0, 2]) == 0
    with pytest.raises(UsageError, match="mask_token="):
        target.mask_token([2])


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("config.json", json.dumps({"model_type": "gpt2"}), "is a gpt2 model"),
        ("config.json", "{", "cannot load the model"),
        ("model.safetensors", "cut", "cannot load the model"),
        ("chat_template.jinja", "", "no chat template"),
    ],
)
def test_an_unusable_target(train, target_folder, name, content, complaint):
    (shutil.copytree(target_folder, Path("copy")) / name).write_text(content)
    assert complaint in train("model=./copy", status=2).err


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("model=./absent", "no folder"),
        ("data=absent.jsonl", "no file"),
        ("taps=1,5", "from 0 to 4"),
        ("mask_token=272", "below"),
        ("precision=fp8", "Hopper"),
        ("target_gpus=1", "none of the 0 GPUs"),
        ("stage=export", "Run stage=fit"),
        ("output=metrics.jsonl/below", "cannot write"),
    ],
)
def test_settings_that_do_not_fit(train, setting, complaint):
    assert complaint in train(setting, status=2).err


@pytest.mark.parametrize(
    ("settings", "variables", "workers", "targets"),
    [
        ({}, {}, [0, 1, 2, 3], [0, 1, 2, 3]),
        ({"workers": 3}, {}, [0, 1, 2], [3]),
        ({"workers": 3, "target_gpus": 2}, {}, [0, 1, 0], [2, 3]),
        ({}, {"LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}, [1, 3], [1, 3]),
    ],
)
def test_four_gpus_are_dealt_out(monkeypatch, settings, variables, workers, targets):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 6))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    hardware = choose_hardware(Config(model="-", data="-", **settings))
    assert [[device.index for device in side] for side in (hardware.workers, hardware.targets)] == [
        workers,
        targets,
    ]
    assert hardware.fast and hardware.dtype == torch.bfloat16
