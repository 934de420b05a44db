"""The output folder: where everything lies, and writes that a crash cannot leave half done."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from trainer.errors import UsageError


@dataclass(frozen=True)
class Output:
    root: Path

    @property
    def answers(self) -> Path:
        return self.root / "answers.jsonl"

    @property
    def corpus(self) -> Path:
        return self.root / "corpus"

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def checkpoint(self) -> Path:
        return self.root / "checkpoint.safetensors"

    @property
    def drafter(self) -> Path:
        return self.root / "drafter"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Create the folder and keep other runs out of it."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock = (self.root / ".lock").open("w")
        except OSError as error:
            raise UsageError(f"cannot write in {self.root}: {error.strerror}. Set another output=.") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"another run is using {self.root}. Set another output=.") from None
            yield


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary name to write to; it becomes `path` once it is safely on disk."""
    # A folder, because safetensors has temporary files of its own, which a kill would leave behind.
    folder = path.with_name(path.name + ".partial")
    folder.mkdir(parents=True, exist_ok=True)
    temporary = folder / path.name
    try:
        yield temporary
        temporary.chmod(folder.stat().st_mode & 0o666)  # safetensors ignores the umask
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        shutil.rmtree(folder)


def write_json(path: Path, value: object) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(value, indent=2) + "\n")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_same(saved: dict[str, object], wanted: dict[str, object], path: Path) -> None:
    """Refuse to continue a file that was made with other settings."""
    changes = [
        "other data" if key == "data" else f"{key}={saved.get(key)}, not {value}"
        for key, value in wanted.items()
        if saved.get(key) != value
    ]
    if changes:
        made = "; ".join(changes)
        raise UsageError(f"{path} was made with {made}. Restore that to continue, or set another output=.")
