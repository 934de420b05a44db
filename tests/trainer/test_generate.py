import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch

from trainer.data import endpoint
from trainer.data.corpus import Corpus
from trainer.data.generate import LocalAnswerer
from trainer.evaluation.decoding import decode
from trainer.target.loading import Target

PROMPTS = ["a", "a much longer prompt", "mid size", "z", "the last"]
ANSWERS = Path("output/answers.jsonl")
GENERATE = ("data=prompts.jsonl", "stage=generate", "max_new_tokens=6", "generate_batch=2")


@pytest.fixture(autouse=True)
def prompts(tmp_path):
    (tmp_path / "prompts.jsonl").write_text("".join(json.dumps({"prompt": text}) + "\n" for text in PROMPTS))


def answers():
    return [json.loads(line)["message"].get("content") for line in ANSWERS.read_text().splitlines()[1:]]


def test_batched_answers_are_the_targets_greedy_ones(train, target_folder):
    train(*GENERATE)
    target = Target(str(target_folder))
    model, wanted = target.load(torch.float32), []
    for text in PROMPTS:
        prompt = target.tokenizer.encode(f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n")
        tokens = decode(model, None, prompt, 6, target.stop_ids).tokens
        wanted.append(target.tokenizer.decode(tokens).removesuffix("<|im_end|>"))
    assert answers() == wanted


def test_generation_resumes_after_a_torn_write(train, monkeypatch):
    train(*GENERATE)
    whole = ANSWERS.read_text()
    ANSWERS.write_text("".join(whole.splitlines(keepends=True)[:4]) + '{"message": {"ro')
    asked, answer = [], LocalAnswerer.__call__
    monkeypatch.setattr(
        LocalAnswerer, "__call__", lambda self, batch: asked.extend(batch) or answer(self, batch)
    )
    train(*GENERATE)
    assert [conversation.place for conversation in asked] == ["line 4", "line 5"]
    assert ANSWERS.read_text() == whole


@pytest.mark.parametrize(
    ("change", "complaint"), [("thinking=true", "thinking=False"), ("max_new_tokens=9", "max_new_tokens=6")]
)
def test_answers_from_other_settings_are_kept_and_refused(train, change, complaint):
    train(*GENERATE)
    before = ANSWERS.read_text()
    assert complaint in train(*GENERATE, change, status=2).err
    assert ANSWERS.read_text() == before


@pytest.mark.parametrize("line", [1, 3])
def test_following_the_advice_mends_damaged_answers(train, line):
    train(*GENERATE)
    whole = ANSWERS.read_text()
    intact = "".join(whole.splitlines(keepends=True)[: line - 1])
    ANSWERS.write_text(intact + "damage\n")
    assert f"answers.jsonl:{line} is damaged. Delete that line" in train(*GENERATE, status=2).err
    ANSWERS.write_text(intact)
    train(*GENERATE)
    assert ANSWERS.read_text() == whole


def test_a_prompt_that_fills_max_length_is_skipped(train):
    assert "max_length=36 (line 2)" in train(*GENERATE, "max_length=36").out


class Server(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        text = body["messages"][-1]["content"]
        self.send_response(self.server.status_for(text))
        self.end_headers()
        choice = {
            "message": {"content": f"About {text}"},
            "finish_reason": "length" if text == "z" else "stop",
        }
        self.wfile.write(self.server.reply or json.dumps({"choices": [choice]}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(endpoint, "RETRY_SECONDS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("OPENAI_API_KEY", "hush")
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        server.requests, server.status_for, server.reply = [], lambda text: 200, b""
        server.setting = f"endpoint=http://127.0.0.1:{server.server_port}/v1/"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_an_endpoint_answers_through_faults(train, server):
    faults = {"a": [503, 429], "mid size": [400]}
    server.status_for = lambda text: (faults.get(text) or [200]).pop()
    out = train(*GENERATE, server.setting, "endpoint_model=served", "thinking=true").out
    assert answers() == [None if text == "mid size" else f"About {text}" for text in PROMPTS]
    assert "HTTP 400" in out and "(line 3)" in out
    path, key, body = server.requests[0]
    assert (path, key, body["model"], body["max_tokens"]) == (
        "/v1/chat/completions",
        "Bearer hush",
        "served",
        6,
    )
    assert body["chat_template_kwargs"] == {"enable_thinking": True}
    corpus = Corpus(Path("output/corpus"))
    ends_properly = [2 in corpus[n].tokens[corpus[n].supervised] for n in range(4)]
    assert ends_properly == [True, True, False, True]


def test_regenerate_replaces_the_last_answer(train, server):
    train("stage=generate", "regenerate=true", server.setting)
    assert answers() == [f"About Spell {row}" for row in range(40)]


def test_a_failing_endpoint_keeps_what_is_done(train, server):
    server.status_for = lambda text: 401 if text == "z" else 200
    err = train(*GENERATE, server.setting, status=1).err
    assert "HTTP 401" in err and "hush" not in err and len(answers()) == 2


@pytest.mark.parametrize(
    ("status", "reply", "complaint"),
    [(400, b"", "refuses any prompt"), (200, b"<html>", "not a chat completion")],
)
def test_a_wrong_endpoint_spoils_no_prompt(train, server, status, reply, complaint):
    server.status_for, server.reply = lambda text: status, reply
    assert complaint in train(*GENERATE, server.setting, status=1).err
    assert not ANSWERS.exists()
