"""The generate stage: conversations that end on a user turn get the target's greedy answer."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import torch

from trainer.config import Config
from trainer.data.answers import Answer, append_answers, resume_answers
from trainer.data.conversation import Conversation, read_conversations
from trainer.data.corpus import batched
from trainer.data.endpoint import ask_endpoint
from trainer.data.rows import BadRow, Rejects
from trainer.data.template import ChatTemplate
from trainer.files import Output
from trainer.hardware import Hardware
from trainer.report import Progress, say
from trainer.target.loading import Target

Answerer = Callable[[Sequence[Conversation]], list[Answer]]


def generate(
    config: Config, target: Target, template: ChatTemplate, hardware: Hardware, output: Output
) -> None:
    done = kept = resume_answers(output.answers, config)
    # Bad rows are reported once, when the corpus is built.
    conversations = read_conversations(Path(config.data), Rejects(), config.regenerate)
    unanswered = (conversation for conversation in conversations if not conversation.answered)
    answerer: Answerer | None = None
    progress = Progress("prompts answered")
    for batch in batched(islice(unanswered, kept, None), config.generate_batch):
        if answerer is None:
            say(f"generate: answering prompts{f', after the {kept:,} already done' if kept else ''}")
            if config.endpoint:
                answerer = partial(ask_endpoint, config)
            else:
                answerer = LocalAnswerer(config, target, template, hardware)
        append_answers(output.answers, config, answerer(batch))
        done += len(batch)
        progress.update(done)
    say(f"generate: {done:,} answers in {output.answers}" if done else "generate: no prompt needs an answer")


class LocalAnswerer:
    def __init__(self, config: Config, target: Target, template: ChatTemplate, hardware: Hardware) -> None:
        self._config, self._target, self._template = config, target, template
        self._model = target.load(hardware.dtype).to(hardware.targets[0])

    def __call__(self, conversations: Sequence[Conversation]) -> list[Answer]:
        answers, prompts = {}, {}
        for index, conversation in enumerate(conversations):
            try:
                prompts[index] = self._prompt(conversation)
            except BadRow as reason:
                answers[index] = Answer(refusal=str(reason))
        if prompts:
            for index, tokens in zip(prompts, self._continue(list(prompts.values())), strict=True):
                answers[index] = self._answer(tokens)
        return [answers[index] for index in range(len(conversations))]

    def _prompt(self, conversation: Conversation) -> list[int]:
        text = self._template.prompt(conversation)
        tokens: list[int] = self._target.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        if len(tokens) + 2 > self._config.max_length:
            raise BadRow(
                f"the prompt leaves no room for an answer within max_length={self._config.max_length}"
            )
        return tokens

    def _continue(self, prompts: list[list[int]]) -> list[list[int]]:
        width = max(map(len, prompts))
        device = self._model.device
        tokens = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts], device=device)
        present = torch.tensor(
            [[n >= width - len(prompt) for n in range(width)] for prompt in prompts], device=device
        )
        limit = min(self._config.max_new_tokens, self._config.max_length - min(map(len, prompts)))
        generated = self._model.generate(tokens, attention_mask=present.long(), max_new_tokens=limit)
        return list(generated[:, width:].tolist())

    def _answer(self, tokens: list[int]) -> Answer:
        end = next((n for n, token in enumerate(tokens) if token in self._target.stop_ids), None)
        text = self._target.tokenizer.decode(tokens[:end], clean_up_tokenization_spaces=False)
        return Answer({"role": "assistant", "content": text}, truncated=end is None)
