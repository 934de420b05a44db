import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.agent.container import lines, metrics
from orchestrator.agent.container.folder import RunFolder
from orchestrator.agent.container.supervisor.divergence import Divergence
from orchestrator.cli.terminal import LogWriter


@pytest.mark.parametrize(
    ("line", "row"),
    [
        ("step 10 loss=2.3 lr=1e-4", {"step": 10, "loss": 2.3, "lr": 1e-4}),
        (
            "{'loss': 2.5, 'learning_rate': 5e-05, 'epoch': 0.1}",
            {"loss": 2.5, "learning_rate": 5e-5, "epoch": 0.1},
        ),
        ("{'eval_loss': '1.25', 'epoch': '1'}", {"eval_loss": 1.25, "epoch": 1}),
        ("step 250: train loss 1.9, val loss 2.05", {"step": 250, "train_loss": 1.9, "val_loss": 2.05}),
        ("Train Epoch: 1 [640/60000 (1%)]\tLoss: 1.43", {"train_epoch": 1, "loss": 1.43}),
        ("Epoch 3:  50%|##| 5/10 [00:01<00:01, 4.5it/s, train/loss=0.5]", {"epoch": 3, "train/loss": 0.5}),
        ("\x1b[32m12:30:01\x1b[0m loss: tensor(0.25, grad_fn=<X>)", {"loss": 0.25}),
        ("loss=nan acc=.5.", {"loss": "NaN", "acc": 0.5}),
        ("INFO loss: 2, kl loss: 7", {"loss": 2, "kl_loss": 7}),
        ("loss=0,25", None),
        ("loss = info", None),
        ("using loss function at line 12, port=80", None),
    ],
)
def test_metrics_in_common_log_lines(line, row):
    assert metrics.printed_rows(f"{line}\r\n".encode()) == ([row] if row else [])


def test_a_metrics_file_may_have_a_bom_crlf_and_junk():
    data = b'\xef\xbb\xbf{"loss": 1E-4}\r\n\r\n[1]\n{"loss": -Infinity}\n{"loss": 1e999}\n{"cut'
    assert metrics.json_rows(data) == [{"loss": 1e-4}, {"loss": "-Infinity"}, {"loss": "Infinity"}]


@given(
    st.lists(
        st.sampled_from(
            [b"loss", b"=", b" ", b"1", b".", b"e", b"-", b"nan", b"\n", b"\xff", b"'", b"9" * 400]
        )
    ).map(b"".join)
)
def test_any_output_gives_rows_that_are_strict_json(data):
    assert json.loads(json.dumps(rows := metrics.printed_rows(data), allow_nan=False)) == rows


@given(st.lists(st.sampled_from([b"a", b"\n", b"x" * 200_000]), max_size=8).map(b"".join), st.integers(0, 5))
def test_tail_agrees_with_splitting(tmp_path_factory, data, count):
    path = tmp_path_factory.getbasetemp() / "tail.log"
    path.write_bytes(data)
    every = data.splitlines(keepends=True)
    assert data[lines.start_of_last(str(path), count) :] == b"".join(every[max(0, len(every) - count) :])


class Screen(io.TextIOWrapper):
    def isatty(self):
        return True


PIECES = {
    b"a\r\n": b"a\r\n",
    "é".encode(): "é".encode(),
    b"\x1b[1;31m": b"\x1b[1;31m",
    b"\x1b[K": b"\x1b[K",
    b"\x1b]0;title\x07": b"",
    b"\x1b]52;c;Zm9v\x1b\\": b"",
    b"\x1b[6n": b"",
    b"\x1bc": b"",
    b"\xc2\x9b": b"",
}


@given(st.lists(st.sampled_from(list(PIECES))), st.integers(1, 7))
def test_a_terminal_gets_colours_but_no_commands_however_the_log_is_cut(pieces, size):
    screen, data = Screen(io.BytesIO()), b"".join(pieces)
    write = LogWriter(screen)
    for start in range(0, len(data), size):
        write(data[start : start + size])
    assert screen.buffer.getvalue() == b"".join(PIECES[piece] for piece in pieces)


@pytest.mark.parametrize(
    ("log", "name", "pattern", "values"),
    [
        ("step 5 loss=0.9\nInitial loss: 4.2", "loss", None, [0.9]),
        ("Average loss: 4.2", "loss", None, [4.2]),
        ("train loss 4.1, val loss 1.5", "Val loss", None, [1.5]),
        ("train loss 4.1, val loss 1.5", "loss", None, []),
        ("score is 0.1, ok", "s", r"score is (?P<s>\S+)", [0.1]),
    ],
)
def test_which_values_a_sweep_takes_for_its_metric(tmp_path, log, name, pattern, values):
    (tmp_path / "run").mkdir()
    folder = RunFolder(str(tmp_path), "run")
    Path(folder.log).write_text(log)
    assert list(metrics.series(folder, name, pattern)) == values


@pytest.mark.parametrize(
    ("text", "diverged"),
    [
        ("loss=1\n" + "loss=nan\n" * 3 + "loss=1\n", True),
        ("loss=1\nloss=inf", True),
        ("lm loss: nan\r" * 3, True),
        ('{"loss": NaN}\n' * 3, True),
        ("loss=nan\nloss=1\n" * 9, False),
        ('{"loss": 0.3, "best_val_loss": Infinity, "aux_loss": NaN}\n' * 9, False),
        ('{"val_loss": NaN}\n' * 9, False),
        ("Namespace(lr=0.1, loss_clip=inf, max_loss=inf)\n" * 4, False),
        ("Epoch 0: 0%| | 0/100 [00:00<?, ?it/s, loss=nan, v_num=0]\r" * 4, False),
    ],
)
def test_only_a_loss_that_has_diverged_raises_the_alert(tmp_path, text, diverged):
    (tmp_path / "file").write_text(text)
    parse = metrics.json_rows if text.startswith("{") else metrics.printed_rows
    assert bool(Divergence(str(tmp_path / "file"), parse, 0).check(final=True)) == diverged
