"""Answers from an OpenAI-compatible server."""

import json
import os
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPException

from trainer.config import Config
from trainer.data.answers import Answer
from trainer.data.conversation import Conversation
from trainer.errors import TrainerError, first_line

RETRY_SECONDS = (0.5, 2.0, 8.0)
_TIMEOUT_SECONDS = 1800
_MAX_REPLY_BYTES = 64 << 20


def ask_endpoint(config: Config, conversations: Sequence[Conversation]) -> list[Answer]:
    with ThreadPoolExecutor(len(conversations), "endpoint") as pool:
        answers = list(pool.map(partial(_ask, config), conversations))
    if all(answer.refusal for answer in answers):
        # Refusals are recorded for good, so first make sure that the prompts are at fault.
        probe = _ask(config, Conversation("", [{"role": "user", "content": "Hello"}]))
        if probe.refusal:
            raise TrainerError(
                f"{probe.refusal}. It refuses any prompt: check max_new_tokens and endpoint_model."
            )
    return answers


def _ask(config: Config, conversation: Conversation) -> Answer:
    for pause in (0, *RETRY_SECONDS):
        time.sleep(pause)
        try:
            with urllib.request.urlopen(_request(config, conversation), timeout=_TIMEOUT_SECONDS) as reply:
                return _answer(reply.read(_MAX_REPLY_BYTES))
        except urllib.error.HTTPError as error:
            with error:
                fault = f"HTTP {error.code} {error.reason}"
                if error.code in (400, 413, 422):
                    return Answer(refusal=f"the endpoint refused it: {fault}: {error.read(200)!r}")
            if error.code < 500 and error.code not in (408, 429):
                break
        except (OSError, HTTPException, ValueError) as error:
            # A ValueError may quote the Authorization header.
            fault = "a malformed URL or key" if isinstance(error, ValueError) else first_line(error)
    raise TrainerError(
        f"the endpoint failed: {fault}. Check endpoint, endpoint_model and $OPENAI_API_KEY, "
        "then run again; the answers so far are kept."
    )


def _request(config: Config, conversation: Conversation) -> urllib.request.Request:
    body = {
        "model": config.endpoint_model or config.model,
        "messages": conversation.messages,
        "temperature": 0,
        "max_tokens": config.max_new_tokens,
        "chat_template_kwargs": {"enable_thinking": config.thinking},
        **({"tools": conversation.tools} if conversation.tools else {}),
    }
    url = config.endpoint.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    if key := os.environ.get("OPENAI_API_KEY", "").strip():
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    return request


def _answer(reply: bytes) -> Answer:
    try:
        choice = json.loads(reply)["choices"][0]
        said = choice["message"]
        message = {"role": "assistant", "content": said.get("content") or ""}
        if not isinstance(message["content"], str):
            raise TypeError
        if thoughts := said.get("reasoning_content") or said.get("reasoning"):
            message["reasoning_content"] = thoughts
        if said.get("tool_calls"):
            message["tool_calls"] = said["tool_calls"]
        return Answer(message, truncated=choice.get("finish_reason") == "length")
    except (ValueError, LookupError, TypeError, AttributeError):
        raise TrainerError(
            "the endpoint's reply is not a chat completion. Its URL usually ends in /v1."
        ) from None
