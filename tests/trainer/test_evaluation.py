import numpy as np
import pytest
import torch

from trainer.config import Config
from trainer.data.corpus import Document
from trainer.data.sampling import Sample
from trainer.evaluation import stage
from trainer.evaluation.acceptance import answer_taus
from trainer.evaluation.decoding import Decoded, decode
from trainer.lanes import Lane
from trainer.model.drafter import Drafter
from trainer.model.loss import Objective, accumulate
from trainer.model.packing import pack
from trainer.model.shape import drafter_shape
from trainer.target.loading import Target, vocabulary_of
from trainer.target.online import OnlineTarget
from trainer.training.optimizer import State

PROMPT, LENGTH, CPU = [1, 50, 60, 70, 80], 40, torch.device("cpu")


@pytest.fixture(scope="module")
def model(target_folder):
    return Target(str(target_folder)).load(torch.float32)


@pytest.fixture(scope="module")
def greedy(model):
    tokens = list(PROMPT)
    for _ in range(LENGTH):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return Document(np.array(tokens), np.arange(len(tokens)) >= len(PROMPT))


def partly_trained(model, document, **settings):
    """A drafter that knows part of the document, so that blocks are accepted in part."""
    shape = drafter_shape(Config(model="-", data="-", layers=2, block_size=4, **settings), model.config, 259)
    (states,) = OnlineTarget(model, shape.taps, Lane("target", CPU), len(document), fast=False)([document])
    state, gradients = State.fresh(shape.initial_weights(0, CPU)), torch.zeros(shape.parameters)
    learner = Drafter(shape, state.weights, vocabulary_of(model), gradients)
    (known,) = pack([Sample(document, document.eligible[::2])], [states], 4, 100, 100)
    for _ in range(25):
        gradients.zero_()
        state.update(gradients, float(accumulate(learner, known, Objective("dflash", 2))[1]), 5e-3)
    return Drafter(shape, state.weights, vocabulary_of(model)), states


@pytest.mark.parametrize(
    "settings", [{}, {"sliding_layers": 1, "sliding_window": 6}], ids=["full", "sliding"]
)
def test_decoding_gives_the_targets_text_at_the_teacher_forced_tau(model, greedy, settings):
    drafter, states = partly_trained(model, greedy, **settings)
    answer = greedy.tokens[len(PROMPT) :].tolist()
    decoded = decode(model, drafter, PROMPT, LENGTH, ())
    assert decoded.tokens == answer == decode(model, None, PROMPT, LENGTH, ()).tokens
    assert 1.3 < decoded.tau < 3.8
    assert list(answer_taus(drafter, greedy, states)) == [decoded.tau]
    for stop in answer[:8]:
        assert decode(model, drafter, PROMPT, LENGTH, {stop}).tokens == answer[: answer.index(stop) + 1]


def test_the_eval_stage_fails_if_decoding_strays(train, monkeypatch):
    def straying(model, drafter, *arguments):
        tokens = decode(model, drafter, *arguments).tokens
        return Decoded([token ^ bool(drafter) for token in tokens], 1, 1)

    monkeypatch.setattr(stage, "decode", straying)
    assert "by more than rounding" in train("eval_tokens=4", status=1).err


def test_a_single_conversation_is_trained_on_and_none_held_out(train, chat_file, tmp_path):
    (tmp_path / "one.jsonl").write_text(chat_file.read_text().splitlines()[0])
    result = train("data=one.jsonl")
    assert result.values("loss") and not result.values("tau") and "no prompt is held out" in result.out
