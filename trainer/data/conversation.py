"""Turns a row, in any of the usual layouts, into chat messages."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainer.data.rows import BadRow, Rejects, read_rows

Message = dict[str, Any]

_ROLES = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "bot", "model"),
    "tool": ("tool", "observation", "function"),
}
_ROLE_OF = {alias: role for role, aliases in _ROLES.items() for alias in aliases}
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Conversation:
    place: str
    messages: list[Message]
    tools: list[Any] | None = None
    truncated: bool = False  # the last answer hit a length limit, so no end token followed it

    @property
    def answered(self) -> bool:
        return bool(self.messages[-1]["role"] == "assistant")


def read_conversations(path: Path, rejects: Rejects, drop_answer: bool = False) -> Iterator[Conversation]:
    for row in read_rows(path):
        try:
            conversation = _conversation(row.place, row.value)
        except BadRow as reason:
            rejects.add(row.place, reason)
            continue
        while drop_answer and conversation.answered:
            conversation = replace(conversation, messages=conversation.messages[:-1])
        yield conversation


def _conversation(place: str, value: object) -> Conversation:
    if isinstance(value, BadRow):
        raise value
    row = _fields(value, "the row is not an object")
    messages = [_message(turn) for turn in _turns(row)]
    if not any(message["role"] == "user" and message["content"].strip() for message in messages):
        raise BadRow("no user turn with text")
    if row.get("system") and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": _text(row["system"])})
    return Conversation(place, messages, _tools(row.get("tools")), truncated=row.get("truncated") is True)


def _turns(row: dict[str, Any]) -> list[object]:
    turns = row.get("messages") or row.get("conversations")
    if isinstance(turns, list):
        return turns
    if turns or not isinstance(row.get("prompt"), str | list):
        raise BadRow("no `messages` list, `conversations` list or `prompt`")
    answer = row.get("response") or row.get("completion")
    return _as_turns("user", row["prompt"]) + (_as_turns("assistant", answer) if answer else [])


def _as_turns(role: str, said: object) -> list[object]:
    """A prompt or an answer is one turn's content, or, as TRL writes them, a list of whole turns."""
    if isinstance(said, list) and not all(isinstance(part, dict) and part.get("text") for part in said):
        return said
    return [{"role": role, "content": said}]


def _tools(given: object) -> list[Any] | None:
    if given and isinstance(given, str):  # ShareGPT and Parquet sets hold them as JSON text
        with contextlib.suppress(ValueError, RecursionError):
            given = json.loads(given)
    if given and not isinstance(given, list):
        raise BadRow("`tools` is not a list")
    return given if isinstance(given, list) and given else None


def _fields(value: object, complaint: str) -> dict[str, Any]:
    """Keys in lower case, without the nulls that Parquet fills absent fields with."""
    if not isinstance(value, dict):
        raise BadRow(complaint)
    return {key.strip().lower(): item for key, item in value.items() if item is not None}


def _message(value: object) -> Message:
    turn = _fields(value, "a turn is not an object")
    speaker = turn.get("role", turn.get("from"))
    if not isinstance(speaker, str):
        raise BadRow("a turn has no `role` or `from`")
    if not (role := _ROLE_OF.get(speaker.strip().lower())):
        raise BadRow(f"unknown role {speaker[:30]!a}")
    content = turn.get("content", turn.get("value", "" if turn.get("tool_calls") else None))
    extras = {key: turn[key] for key in ("reasoning_content", "tool_calls", "tool_call_id") if turn.get(key)}
    return {"role": role, "content": _text(content), **extras}


def _text(content: object) -> str:
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else None for part in content]
        content = "".join(map(str, parts)) if all(isinstance(part, str) for part in parts) else None
    if not isinstance(content, str):
        raise BadRow("a turn's `content` or `value` is missing or is not text")
    return content


def require_whole_characters(text: str) -> str:
    if _SURROGATE.search(text):
        raise BadRow("the text holds half of a Unicode surrogate pair")
    return text
