"""Applies the target's chat template and finds the tokens that the assistant wrote.

Stock templates do not mark those tokens, and some rewrite earlier turns, so prefixes cannot be trusted
either. A turn is located by rendering the conversation again with a marker in that turn's place.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from trainer.data.conversation import Conversation, Message, require_whole_characters
from trainer.data.rows import BadRow
from trainer.errors import first_line

MAX_TURNS = 512
_MARKER = "\ue000answer\ue001"
_MAX_CHARS_PER_TOKEN = 64


@dataclass(frozen=True)
class Rendered:
    text: str
    answers: list[tuple[int, int]]  # character spans


class ChatTemplate:
    def __init__(self, tokenizer: Any, thinking: bool) -> None:
        self.tokenizer = tokenizer
        self._thinking = thinking
        self.special_ids = sorted(id for id, token in tokenizer.added_tokens_decoder.items() if token.special)

    def prompt(self, conversation: Conversation) -> str:
        """What the target is given when it is to answer."""
        return self._apply(conversation, conversation.messages, open_answer=True)

    def render(self, conversation: Conversation) -> Rendered:
        messages = conversation.messages
        text = self._apply(conversation, messages)
        turns = [n for n, message in enumerate(messages) if message["role"] == "assistant" and n > 0]
        answers = [self._locate(conversation, turn, text) for turn in turns]
        if conversation.truncated and answers:
            start, end = answers[-1]
            # A template takes unfinished thoughts for an answer, and puts empty ones before them.
            answer = text[start:end] if "reasoning_content" in messages[-1] else messages[-1]["content"]
            prompt = self._apply(conversation, messages[:-1], open_answer=True)
            if text.startswith(prompt):
                start = len(prompt)
            text = text[:start] + answer
            answers[-1] = (start, len(text))
        return Rendered(text, answers)

    def encode(
        self, batch: Sequence[Rendered], max_length: int
    ) -> list[tuple[NDArray[np.int64], NDArray[np.bool_]]]:
        """Token ids, and which of them are supervised: each answer and the token that closes it."""
        texts = [rendered.text[: max_length * _MAX_CHARS_PER_TOKEN] for rendered in batch]
        encoded = self.tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        result = []
        for rendered, ids, offsets in zip(
            batch, encoded["input_ids"], encoded["offset_mapping"], strict=True
        ):
            tokens = np.array(ids[:max_length], dtype=np.int64)
            starts, ends = np.array(offsets[:max_length], dtype=np.int64).reshape(-1, 2).T
            supervised = np.zeros(len(tokens), dtype=np.bool_)
            for start, end in rendered.answers:
                first, after = int(ends.searchsorted(start, side="right")), int(starts.searchsorted(end))
                supervised[first:after] = True
                for closer in range(after, min(after + 2, len(tokens))):
                    if tokens[closer] in self.special_ids:
                        supervised[after : closer + 1] = True
                    if rendered.text[starts[closer] : ends[closer]].strip():
                        break
            result.append((tokens, supervised))
        return result

    def _locate(self, conversation: Conversation, turn: int, text: str) -> tuple[int, int]:
        messages = conversation.messages
        marked = [*messages[:turn], {"role": "assistant", "content": _MARKER}, *messages[turn + 1 :]]
        before, found, after = self._apply(conversation, marked).partition(_MARKER)
        if not found:
            raise BadRow("the chat template leaves an answer out")
        prompt = self._apply(conversation, messages[:turn], open_answer=True)
        # In thinking mode the model itself writes the opening that the template puts before the marker.
        opening = prompt if self._thinking and text.startswith(prompt) else before
        start = _shared_length(opening, text)
        return start, max(start, len(text) - _shared_length(after[::-1], text[::-1]))

    def _apply(self, conversation: Conversation, messages: list[Message], open_answer: bool = False) -> str:
        if len(messages) > MAX_TURNS:
            raise BadRow(f"over {MAX_TURNS} turns")
        try:
            text = self.tokenizer.apply_chat_template(
                messages,
                tools=conversation.tools,
                tokenize=False,
                add_generation_prompt=open_answer,
                enable_thinking=self._thinking,
            )
        except (jinja2.TemplateError, TypeError, ValueError, RecursionError) as error:
            raise BadRow(f"the chat template refuses it: {first_line(error)}") from None
        return require_whole_characters(text)


def _shared_length(part: str, text: str) -> int:
    if text.startswith(part):
        return len(part)
    pairs = enumerate(zip(part, text, strict=False))
    return next((n for n, (one, other) in pairs if one != other), len(text))
