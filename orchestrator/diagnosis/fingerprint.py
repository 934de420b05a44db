"""Name a failure so that it has the same name in every run."""

from __future__ import annotations

import hashlib
import re

from orchestrator.diagnosis.finding import Frame
from orchestrator.diagnosis.frames import is_library

_VARYING = (
    # Run folders, temporary files and numbered checkpoints: of a path, only the file's suffix stays.
    (re.compile(r"[\w.~+@=-]{0,200}(?:/[\w.~+@=-]{1,200})+/?"), "PATH"),
    (re.compile(r"\b0x[0-9a-f]+\b|\b(?=[a-z-]{0,40}\d)[0-9a-z-]{12,}\b", re.IGNORECASE), "0"),
    (re.compile(r"-?\d+(?:\.\d+)?(?:e[+-]?\d+)?(?: ?(?:[KMGT]i?B|bytes))?"), "0"),
    (re.compile(r"0(?:, ?0)+"), "0"),
)
#: Libraries go on, after one sentence, with figures and hints that come and go.
_FIRST_SENTENCE = re.compile(r".{12,}?\.(?= [A-Z])|.*")
_OWN_FRAMES = 2


def fingerprint(kind: str, exception: str | None, message: str, frames: list[Frame]) -> str:
    """Made of the kind, the message without its figures, and the job's innermost frames without lines."""
    for pattern, placeholder in _VARYING:
        message = pattern.sub(placeholder, message)
    sentence = _FIRST_SENTENCE.match(message)
    own = [frame for frame in frames if not is_library(frame)] or frames
    places = [f"{_file_name(frame)}:{frame.function}" for frame in own[-_OWN_FRAMES:]]
    parts = [kind, exception or "", sentence[0] if sentence else "", *places]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def _file_name(frame: Frame) -> str:
    return re.sub(r"\d+", "0", frame.file.rpartition("/")[2])
