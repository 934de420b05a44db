"""Tokenised conversations on disk, read one at a time."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from trainer.config import Config
from trainer.data.answers import read_answers
from trainer.data.conversation import Conversation, read_conversations
from trainer.data.rows import BadRow, Rejects
from trainer.data.template import ChatTemplate
from trainer.errors import UsageError
from trainer.files import Output, file_digest, write_json
from trainer.report import Progress, say

T = TypeVar("T")
VERSION = 1
# In the order they are written: the summary vouches for the other two.
TOKENS, OFFSETS, SUMMARY = FILES = ("tokens.bin", "offsets.bin", "corpus.json")


@dataclass(frozen=True)
class Document:
    tokens: NDArray[np.int64]
    supervised: NDArray[np.bool_]
    offset: int = 0  # of its first token in the corpus

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def eligible(self) -> NDArray[np.int64]:
        """Positions that can anchor a block."""
        return np.flatnonzero(self.supervised[:-1] & self.supervised[1:])

    @property
    def answers(self) -> list[tuple[int, int]]:
        """Where each run of supervised tokens starts and ends."""
        edges = np.flatnonzero(np.diff(self.supervised, prepend=False, append=False))
        return [(int(start), int(end)) for start, end in edges.reshape(-1, 2)]


class Corpus:
    """A token is stored as twice its id, plus one if it is supervised."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        summary = json.loads((folder / SUMMARY).read_text())
        self.documents: int = summary["documents"]
        self.tokens: int = summary["tokens"]
        self.longest: int = summary["longest"]
        self.digest: str = summary["digest"]
        self.unused_special_ids: list[int] = summary["unused_special_ids"]
        self.skipped: list[str] = summary["skipped"]

    def __getitem__(self, index: int) -> Document:
        start, end = np.fromfile(self._folder / OFFSETS, "<i8", count=2, offset=8 * index).tolist()
        stored = np.fromfile(self._folder / TOKENS, "<i4", count=end - start, offset=4 * start)
        return Document(stored.astype(np.int64) >> 1, (stored & 1).astype(np.bool_), start)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def prepare_corpus(config: Config, template: ChatTemplate, output: Output) -> None:
    """Tokenise the data and the generated answers, unless that has been done with these very inputs."""
    files = [path for path in (Path(config.data), output.answers) if path.exists()]
    inputs = [VERSION, config.model, config.max_length, config.thinking, config.regenerate]
    inputs += [template.tokenizer.chat_template, *map(file_digest, files)]
    key = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
    summary = output.corpus / SUMMARY
    if not summary.exists() or json.loads(summary.read_text()).get("key") != key:
        summary.unlink(missing_ok=True)
        rejects = Rejects()
        documents = _tokenise(_answered(config, output, rejects), template, config.max_length, rejects)
        facts = _write(documents, output.corpus, template.special_ids)
        if not facts["documents"]:
            reasons = "".join(f"\n  {line}" for line in rejects.summary())
            raise UsageError(
                f"{config.data} holds nothing to train on. "
                f'A row looks like {{"prompt": "..."}} or {{"messages": [...]}}.{reasons}'
            )
        write_json(summary, {"key": key, **facts, "skipped": rejects.summary()})
    corpus = Corpus(output.corpus)
    say(f"data: {corpus.documents:,} conversations, {corpus.tokens:,} tokens")
    for line in corpus.skipped:
        say(f"data: {line}")


def _answered(config: Config, output: Output, rejects: Rejects) -> Iterator[Conversation]:
    """The data in its own order, with each open conversation's generated answer."""
    answers = read_answers(output.answers, config)
    for conversation in read_conversations(Path(config.data), rejects, config.regenerate):
        if conversation.answered:
            yield conversation
        elif (answer := next(answers, None)) is None:
            rejects.add(conversation.place, BadRow("no answer yet; run stage=generate"))
        elif answer.refusal:
            rejects.add(conversation.place, BadRow(answer.refusal))
        else:
            yield replace(
                conversation, messages=[*conversation.messages, answer.message], truncated=answer.truncated
            )


def _tokenise(
    conversations: Iterable[Conversation], template: ChatTemplate, max_length: int, rejects: Rejects
) -> Iterator[Document]:
    for batch in batched(conversations, 128):
        places, rendered = [], []
        for conversation in batch:
            try:
                rendered.append(template.render(conversation))
                places.append(conversation.place)
            except BadRow as reason:
                rejects.add(conversation.place, reason)
        if not rendered:
            continue
        for place, encoded in zip(places, template.encode(rendered, max_length), strict=True):
            document = Document(*encoded)
            if len(document.eligible):
                yield document
            else:
                rejects.add(place, BadRow(f"no two answer tokens in a row within max_length={max_length}"))


def _write(documents: Iterable[Document], folder: Path, special_ids: list[int]) -> dict[str, object]:
    folder.mkdir(exist_ok=True)
    count = total = longest = 0
    unused, progress = set(special_ids), Progress("conversations tokenised")
    with (folder / TOKENS).open("wb") as tokens, (folder / OFFSETS).open("wb") as offsets:
        offsets.write(bytes(8))
        for count, document in enumerate(documents, 1):
            total, longest = total + len(document), max(longest, len(document))
            tokens.write((document.tokens * 2 + document.supervised).astype("<i4").tobytes())
            offsets.write(total.to_bytes(8, "little"))
            unused.difference_update(document.tokens.tolist())
            progress.update(count)
    return {
        "documents": count,
        "tokens": total,
        "longest": longest,
        "digest": file_digest(folder / TOKENS),
        "unused_special_ids": sorted(unused),
    }
