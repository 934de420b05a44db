import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.trainer.tiny import make_chat, make_target


@pytest.fixture(scope="session")
def target_folder(tmp_path_factory):
    return make_target(tmp_path_factory.mktemp("target"))


@pytest.fixture(scope="session")
def chat_file(tmp_path_factory):
    return make_chat(tmp_path_factory.mktemp("data") / "chat.jsonl")


@pytest.fixture(autouse=True)
def one_thread():
    """Tiny tensors gain nothing from more, and idle OpenMP threads spin."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@dataclass
class Result:
    status: int
    out: str
    err: str
    metrics: list[dict]

    def values(self, name):
        return [line[name] for line in self.metrics if name in line]


@pytest.fixture
def settings(target_folder, chat_file):
    return [
        f"model={target_folder}",
        f"data={chat_file}",
        "device=cpu",
        "layers=2",
        "block_size=4",
        "steps=4",
    ]


@pytest.fixture
def train(settings, tmp_path, monkeypatch, capsys):
    """Runs the trainer's entry point in this process, in an empty folder."""
    from trainer.__main__ import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORCHESTRATOR_METRICS", str(tmp_path / "metrics.jsonl"))

    def run(*arguments, status=0):
        metrics = Path(os.environ["ORCHESTRATOR_METRICS"])
        metrics.write_text("")
        found = main([*settings, *arguments])
        out, err = capsys.readouterr()
        assert found == status, out + err
        return Result(found, out, err, [json.loads(line) for line in metrics.read_text().splitlines()])

    return run
