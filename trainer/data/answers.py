"""The file of generated answers: a header, then a line for each open conversation, in the data's order."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from trainer.config import Config
from trainer.data.conversation import Message
from trainer.errors import UsageError
from trainer.files import file_digest, replacing, require_same

VERSION = 1


@dataclass(frozen=True)
class Answer:
    message: Message = field(default_factory=dict)
    truncated: bool = False
    refusal: str = ""  # why there is no message


def read_answers(path: Path, config: Config) -> Iterator[Answer]:
    if not _begun(path):
        return
    with path.open("rb") as file:
        number = 1
        try:
            wanted = _header(config)
            if "max_new_tokens" not in config.given:  # later stages need not repeat it
                del wanted["max_new_tokens"]
            require_same(json.loads(file.readline()), wanted, path)
            for line in file:
                number += 1
                if line.endswith(b"\n"):  # else a crash cut it short
                    yield Answer(**json.loads(line))
        except (ValueError, TypeError, AttributeError):
            raise UsageError(f"{path}:{number} is damaged. Delete that line and all after it.") from None


def resume_answers(path: Path, config: Config) -> int:
    """How many answers there are, once any half-written one is cut off."""
    count = sum(1 for _ in read_answers(path, config))
    if path.exists():
        with path.open("rb+") as file:
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
    return count


def append_answers(path: Path, config: Config, answers: Sequence[Answer]) -> None:
    if not _begun(path):
        with replacing(path) as temporary:
            temporary.write_text(json.dumps(_header(config)) + "\n")
    with path.open("a") as file:
        file.writelines(json.dumps(asdict(answer)) + "\n" for answer in answers)
        file.flush()
        os.fsync(file.fileno())


def _begun(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _header(config: Config) -> dict[str, object]:
    return {
        "version": VERSION,
        "data": file_digest(Path(config.data)),
        "model": config.model,
        "thinking": config.thinking,
        "regenerate": config.regenerate,
        "max_new_tokens": config.max_new_tokens,
    }
