import json
import os
import subprocess
import sys
import tracemalloc
from collections import Counter
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import settings as searching
from hypothesis import strategies as st

from tests.trainer.tiny import CHATML, make_chat, make_tokenizer
from trainer.config import Config
from trainer.data import rows
from trainer.data.conversation import Conversation, read_conversations
from trainer.data.corpus import Corpus, Document, prepare_corpus
from trainer.data.rows import Rejects, read_rows
from trainer.data.sampling import Sampler, shuffled
from trainer.data.template import ChatTemplate
from trainer.errors import UsageError
from trainer.files import Output


def turns(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


LAYOUTS = [
    {"messages": turns("Où?", "Là")},
    {"conversations": [{"from": "human", "value": "Où?"}, {"from": "gpt", "value": "Là"}]},
    {"prompt": "Où?", "response": "Là"},
]


def messages_in(path):
    return [conversation.messages for conversation in read_conversations(path, Rejects())]


def test_every_layout_in_every_format(tmp_path):
    lines = [json.dumps(row, ensure_ascii=False) for row in LAYOUTS]
    (tmp_path / "a.jsonl").write_text("\ufeff" + "\r\n\r\n".join(lines))
    (tmp_path / "b.JSON").write_text(json.dumps(LAYOUTS, indent=2))
    (tmp_path / "c.json").write_text("\n".join(lines))
    columns = {key: [row.get(key) for row in LAYOUTS] for layout in LAYOUTS for key in layout}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "d.parquet")
    assert [messages_in(path) for path in tmp_path.iterdir()] == [[turns("Où?", "Là")] * 3] * 4


def test_rows_as_other_tools_write_them(tmp_path):
    prompt, answer = turns("Où?", "Là")
    tools = [{"name": "find"}]
    written = [
        {"prompt": [prompt], "completion": [answer], "tools": json.dumps(tools)},
        {"prompt": [prompt], "response": "Là", "tools": ""},
        {"prompt": "Où?", "response": [{"type": "text", "text": "Là"}], "tools": tools},
        {"prompt": "Où?", "tools": "find"},
    ]
    (tmp_path / "a.jsonl").write_text(",\n".join(map(json.dumps, written)))
    rejects = Rejects()
    found = [(row.messages, row.tools) for row in read_conversations(tmp_path / "a.jsonl", rejects)]
    assert found == [([prompt, answer], tools), ([prompt, answer], None), ([prompt, answer], tools)]
    assert rejects.summary() == ["skipped 1 row: `tools` is not a list (line 4)"]


def test_a_path_that_the_locale_cannot_spell_is_still_reported():
    code = "from trainer.report import say; say('caf' + chr(0xE9))"
    env = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env) == b"caf\\xe9\n"


def test_other_spellings(tmp_path):
    row = {"System": "Be brief", "Messages": [{"Role": "USER", "Content": [{"type": "text", "text": "Hi"}]}]}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    assert messages_in(tmp_path / "a.jsonl") == [[{"role": "system", "content": "Be brief"}, *turns("Hi")]]


JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["user", "gpt", "", "]\n,[", '"']),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["messages", "prompt", "role", "content", "system", "tools"]), inner
        )
    ),
    max_leaves=8,
)


@searching(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(JSON, max_size=5), st.sampled_from([None, 1]), st.integers(1, 40))
def test_a_json_list_streams_at_any_read_size(tmp_path_factory, values, indent, read_size):
    path = tmp_path_factory.getbasetemp() / "stream.json"
    path.write_text(json.dumps(values, indent=indent))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "_READ_CHARS", read_size)
        found = list(read_rows(path))
    assert [row.value for row in found] == values
    if indent and values:
        assert (
            found[-1].place
            == f"line {2 + sum(len(json.dumps(v, indent=1).splitlines()) for v in values[:-1])}"
        )
    rejects = Rejects()
    good = len(list(read_conversations(path, rejects)))
    assert good + sum(int(line.split()[1]) for line in rejects.summary()) == len(values)


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.json", b'[{"prompt": "a"},\n{"prompt": "b"\n{}]', "a.json:3: not valid JSON"),
        ("a.json", b"```json\n[]\n```", "a.json:1: not valid JSON: Expecting value at '```json'"),
        ("a.json", b'[{"prompt": "a"},', "not closed"),
        pytest.param("a.json", b"[" * 100000, "too deep", id="deep"),
        ("a.jsonl", "{}".encode("utf-16"), "not UTF-8"),
        ("a.parquet", b"PAR1", "not a whole Parquet file"),
    ],
)
def test_an_unreadable_file(tmp_path, name, content, complaint):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=complaint):
        list(read_rows(tmp_path / name))


def test_parquet_without_pyarrow(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UsageError, match="pip install pyarrow"):
        list(read_rows(Path("a.parquet")))


def test_bad_rows_are_counted_and_named_by_line(train, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROW_CHARS", 300000)
    bad = [
        {"text": "x"},
        {"messages": [{"role": "wizard", "content": ""}]},
        {"messages": turns("x" * 99, "yes")},
    ]
    bad += [{"messages": turns("\ud800", "yes")}, {"prompt": "x" * 700000}, {"text": "y"}]
    lines = [json.dumps(LAYOUTS[0]), "{oops", *map(json.dumps, bad), '{"a":' * 50000, json.dumps(LAYOUTS[1])]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    out = train("data=a.jsonl", "stage=generate", "max_length=64").out
    assert "data: 2 conversations" in out
    for report in (
        "1 row: not one whole JSON value on its line (line 2)",
        "2 rows: no `messages` list, `conversations` list or `prompt` (line 3, line 8)",
        "unknown role 'wizard' (line 4)",
        "max_length=64 (line 5)",
        "surrogate pair (line 6)",
        "characters (line 7)",
        "nested too deeply (line 9)",
    ):
        assert report in out


@pytest.mark.parametrize(
    ("content", "why"), [("", "A row looks like"), ('{"prompt": "a"}', "run stage=generate")]
)
def test_an_empty_result_is_an_error(train, tmp_path, content, why):
    (tmp_path / "a.jsonl").write_text(content)
    err = train("data=a.jsonl", "stage=fit", status=2).err
    assert "nothing to train on" in err and why in err


# As Qwen3's does, this drops the thoughts of earlier answers and gives the last one empty thoughts.
THINKING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' and loop.last %}"
    "{% set parts = m.content.split('</think>') %}"
    "<think>{{ parts[0].removeprefix('<think>') if parts[1:] else '' }}</think>{{ parts[-1] }}"
    "{% else %}{{ m.content.split('</think>')[-1] }}{% endif %}"
    "{% for call in m.tool_calls or [] %}<call>{{ call.name }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if not enable_thinking %}<think></think>{% endif %}{% endif %}"
)
# As Llama's do, this trims each turn and leaves a space before the end token.
TRIMMING = (
    "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content | trim }} [/INST]"
    "{% else %} {{ m.content | trim }} <|im_end|>{% endif %}{% endfor %}"
)
CALL = {"role": "assistant", "content": "", "tool_calls": [{"name": "look"}]}


@pytest.mark.parametrize(
    ("template", "thinking", "messages", "truncated", "answers"),
    [
        (CHATML, False, turns("assistant", "assistant", "é", "é"), False, ["assistant$", "é$"]),
        (CHATML, False, turns("a", "b", "c", "cut sh"), True, ["b$", "cut sh"]),
        (TRIMMING, False, turns("a", "  one\n", "b", "two "), False, ["one $", "two $"]),
        (THINKING, False, turns("a", "<think>x</think>one", "b", "two"), False, ["one$", "two$"]),
        (
            THINKING,
            True,
            turns("a", "one", "b", "<think>y</think>two"),
            False,
            ["one$", "<think>y</think>two$"],
        ),
        (THINKING, True, turns("a", "<think>unfinish"), True, ["<think>unfinish"]),
        (THINKING, False, [*turns("a"), CALL, *turns("b", "two")], False, ["<call>look$", "two$"]),
    ],
)
def test_exactly_the_answers_are_supervised(template, thinking, messages, truncated, answers):
    chat = ChatTemplate(make_tokenizer(template), thinking)
    (encoded,) = chat.encode([chat.render(Conversation("", messages, truncated=truncated))], 500)
    document = Document(*encoded)
    found = [chat.tokenizer.decode(document.tokens[start:end]) for start, end in document.answers]
    assert found == [answer.replace("$", "<|im_end|>") for answer in answers]
    prompt = chat.prompt(Conversation("", messages[:-1]))
    assert chat.tokenizer.decode(document.tokens[: document.answers[-1][0]]).strip() == prompt.strip()


def test_a_templates_refusal_is_a_bad_row():
    chat = ChatTemplate(make_tokenizer("{{ raise_exception('Roles must alternate') }}"), False)
    with pytest.raises(rows.BadRow, match="Roles must alternate"):
        chat.render(Conversation("", turns("a", "b")))


def sampler_for(folder, rows, **settings):
    folder.mkdir(exist_ok=True)
    config = Config(model="-", data=str(make_chat(folder / "chat.jsonl", rows)), **settings)
    prepare_corpus(config, ChatTemplate(make_tokenizer(), False), Output(folder))
    return Sampler(Corpus(Output(folder).corpus), config)


def test_an_epoch_takes_each_document_once_with_new_anchors(tmp_path):
    sampler = sampler_for(tmp_path, 40, anchors=5, epochs=2)
    assert sampler.steps == 18
    first, second = (
        [one for step in steps for one in sampler.samples(step)] for steps in (range(9), range(9, 18))
    )
    offsets = [[sample.document.offset for sample in epoch] for epoch in (first, second)]
    assert offsets[0] != offsets[1] and Counter(offsets[0]) == Counter(set(offsets[1]))
    assert len({*offsets[0], *(document.offset for document in sampler.held_out_documents())}) == 40
    earlier = {sample.document.offset: sample.anchors.tolist() for sample in first}
    for sample in second:
        assert earlier[sample.document.offset] != sample.anchors.tolist() == sorted(set(sample.anchors))
        assert (
            len(sample.anchors) == 5
            and sample.document.supervised[[sample.anchors, sample.anchors + 1]].all()
        )


def test_changed_data_is_tokenised_again(tmp_path):
    assert [sampler_for(tmp_path, count).training for count in (20, 30)] == [18, 27]


def test_memory_does_not_grow_with_the_data(tmp_path):
    peaks = []
    for count in (10, 300, 1500):
        config = Config(model="-", data=str(make_chat(tmp_path / "chat.jsonl", count)))
        template = ChatTemplate(make_tokenizer(), False)
        tracemalloc.start()
        prepare_corpus(config, template, Output(tmp_path))
        Sampler(Corpus(Output(tmp_path).corpus), config).samples(0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@searching(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(1, 300), st.text("abc/01", max_size=4))
def test_the_shuffle_is_a_permutation(count, key):
    assert sorted(shuffled(index, count, key) for index in range(count)) == list(range(count))
