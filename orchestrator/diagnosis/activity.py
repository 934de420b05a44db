"""Lines that show a job at work, or ending well."""

from __future__ import annotations

import re

from orchestrator.diagnosis.lines import Line

_PROGRESS = re.compile(
    r"\b(?:step|steps|iter|iteration|epoch|update|batch|episode)\b['\"]?[ :=\[(#]{1,4}\d"
    r"|loss['\"]?[ :=]{1,4}\d|\b(?:val_|eval_)?acc(?:uracy)?['\"]?[ :=]{1,4}\d"
    r"|HTTP/1\.1\" 200|\bTrial \d+ finished",
    re.IGNORECASE,
)
_SUCCESS = re.compile(
    r"\b(?:training|train|run|job|eval\w{0,6}|fine-?tuning|inference|sweep|fit|all \w{1,20})"
    r" (?:is |has |was )?(?:finished|completed?|done|succeeded|ended normally)\b"
    r"|\b(?:done|finished|completed) (?:training|evaluat|successfully|in \d|after \d|\d)"
    r"|\bsuccessfully (?:finished|completed)|\bexits successfully|max_(?:epochs|steps)=\d+` reached"
    r"|\btrain_runtime\b|\b(?:saved|saving|wrote) (?:the )?final\b|\bmodel saved\b|\bbest (?:trial|val)"
    r"|\bexit(?:ed)?(?: with)?(?: code| status)[ :=]{1,2}0\b|^\W{0,8}(?:done|finished|success)\W{0,8}$"
    r"|\b\d+ passed\b",
    re.IGNORECASE,
)
_TROUBLE = re.compile(
    r"error|fail|abort|exiting|no progress|waiting|\bnan\b|(?:code|status)[ :=]{1,2}-?[1-9]", re.IGNORECASE
)


#: A job that gives up saves its state and lets its tracker sum up, and both name the last step.
_WINDING_UP = re.compile(
    r"^wandb: |\bsav(?:ing|ed)\b|clean(?:ing)?[ -]?up|shut(?:ting)? ?down|Warning: ", re.IGNORECASE
)
_RESULT = re.compile(
    r"^(?!wandb: |.*(?:emergency|crash|before exit|\bstep))"
    r".*(?:\b(?:saved|wrote|written|finished|done|completed?|final)\b|\btest[ _](?:acc|loss)|pass@\d)",
    re.IGNORECASE,
)


def shows_progress(line: Line) -> bool:
    text = line.text
    return line.is_bar or bool(
        _PROGRESS.search(text) and not (_TROUBLE.search(text) or _WINDING_UP.search(text))
    )


def shows_success(line: Line) -> bool:
    return _says(_SUCCESS, line)


def is_a_good_last_line(line: Line) -> bool:
    """These words prove little in the middle of a log, and much at its very end."""
    return _says(_RESULT, line)


def is_ordinary(line: Line) -> bool:
    """Whether a job that was giving up would be unlikely to print it."""
    return line.level not in ("W", "E", "C", "F") and not (
        _TROUBLE.search(line.text) or _WINDING_UP.search(line.text)
    )


def _says(words: re.Pattern[str], line: Line) -> bool:
    return not line.is_bar and bool(words.search(line.text)) and not _TROUBLE.search(line.text)
