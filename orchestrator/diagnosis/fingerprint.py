"""Name a failure so that it has the same name in every run."""

from __future__ import annotations

import hashlib
import re

from orchestrator.diagnosis.finding import Frame
from orchestrator.diagnosis.frames import is_library

_VARYING = (
    # Run folders and temporary files: of a path only the file's name stays, and only if it has a suffix.
    (re.compile(r"(?<![\w.~+@=-])[\w.~+@=-]*(?:/[\w.~+@=-]+)*/(?:([\w+-]+\.\w+)|[\w.~+@=-]*)"), r"/\1"),
    (re.compile(r"\b0x[0-9a-f]+\b|\btmp\w{8}\b|\b(?=[a-z-]{0,40}\d)[0-9a-z-]{12,}\b", re.IGNORECASE), "0"),
    # Figures, except in a quoted name such as 'conv1'.
    (re.compile(r"('[A-Za-z_][\w.]*')|-?\d+(?:\.\d+)?(?:e[+-]?\d+)?(?: ?(?:[KMGT]i?B|bytes))?"), r"\1#"),
    (re.compile(r"#(?:, ?#)+"), "#"),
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
