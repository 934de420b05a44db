from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import settings as searching
from hypothesis import strategies as st

from trainer.__main__ import main
from trainer.arguments import SETTINGS, parse
from trainer.errors import UsageError

BASE = ["model=m", "data=d"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    path = tmp_path / "run.yaml"
    text = "# mine\r\nModel: m\r\ndata: 007\r\nLR: 1e-4\r\nblock-size: '8'\r\ntaps: [1, 3]\r\n"
    path.write_bytes(
        (text + "cache: Yes\r\nsteps:\r\nloss: D-PACE\r\nsave_every: 1_000\r\n").encode(encoding)
    )
    config = parse([str(path), "layers=2", "--seed=1e3"])
    assert (config.model, config.data, config.lr, config.block_size) == ("m", "007", 1e-4, 8)
    assert (config.taps, config.cache, config.steps, config.loss) == ((1, 3), True, None, "dpace")
    assert (config.layers, config.seed, config.save_every) == (2, 1000, 1000)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("lr: 1\nwokers: 2", "run.yaml:2: unknown key 'wokers'. Did you mean 'workers'?"),
        ("lr: 1\nLR: 2", "run.yaml:2: lr is set twice"),
        ("lr: 0,001", "lr must be a number"),
        ("lr: {a: 1}", "do not nest"),
        ("lr:\xa01\nsteps: 2", "no-break spaces"),
        ("lr=1", "`key: value`"),
        ("a: 1\n\tb: 2", "run.yaml:2: not valid YAML"),
        pytest.param("[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * 70000, "over 64 KiB", id="large"),
        ("lr: \0", "UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, complaint):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(UsageError) as raised:
        parse([str(tmp_path / "run.yaml"), *BASE])
    assert complaint in str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "no target"),
        (["model=m"], "no data"),
        (["qwen9"], "qwen3-8b"),
        ([*BASE, "steps", "5"], "key=value"),
        ([*BASE, "steps=2.5"], "whole number"),
        ([*BASE, "lr=nan"], "lr must be"),
        ([*BASE, "stage=train"], "one of all, generate"),
        ([*BASE, "sliding_layers=6"], "exceeds layers"),
        ([*BASE, "endpoint=llm.example"], "must be a URL"),
    ],
)
def test_bad_usage_exits_2_with_one_line(capsys, arguments, complaint):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line


def test_shipped_configurations():
    paper = parse(["Qwen3-8B", "data=d"])
    assert (paper.layers, paper.block_size, paper.anchors, paper.lr, paper.epochs) == (5, 16, 512, 6e-4, 6)
    assert paper.for_cpu().anchors == 512
    assert parse(["qwen3-0.6b", "data=d"]).for_cpu().anchors == 32
    assert "SmolLM2" in parse(["smollm2-135m", "data=d"]).model
    assert Path(parse(["demo"]).data).is_file()
    assert parse(["demo", "epochs=1"]).steps is None


def test_stages_run_in_the_pipelines_order():
    assert parse(BASE).stages == ("generate", "fit", "export", "eval")
    assert parse([*BASE, "stage=eval,fit", "cache=true"]).stages == ("cache", "fit", "eval")


def test_help_and_the_manual_name_every_key(capsys):
    assert main(["--help"]) == 0
    shown, manual = capsys.readouterr().out, (Path(__file__).parents[2] / "docs/trainer.md").read_text()
    assert [key for key in SETTINGS if f" {key}=" not in shown or f"`{key}`" not in manual] == []


@searching(derandomize=True, deadline=None)
@given(st.sampled_from(sorted(SETTINGS)), st.text(max_size=12) | st.floats().map(str))
def test_any_value_is_typed_or_refused_by_name(key, text):
    try:
        config = parse([*BASE, f"{key}={text}"])
    except UsageError as error:
        assert key in str(error)
    else:
        default = SETTINGS[key].default
        assert default is None or type(getattr(config, key)) is type(default)
