import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.agent.container import lines, metrics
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
