"""What differs between two runs."""

from __future__ import annotations

import difflib
import shlex
from collections.abc import Mapping
from typing import Literal, TypedDict, TypeVar

from orchestrator.client.results.code import Code, changes
from orchestrator.protocol import trees
from orchestrator.protocol.records import Record, Value, place_of
from orchestrator.protocol.views import Run, masked

T = TypeVar("T")
MAX_PATCHES = 200
MAX_PATCH_BYTES = 200_000


class FileChange(TypedDict):
    path: str
    change: Literal["added", "removed", "modified", "mode"]
    patch: str | None  # a unified diff; None for a binary or large file, or past the first MAX_PATCHES


class Diff(TypedDict):
    """Each list of two has the first run's value, then the second's, with None for one that it lacks."""

    first: Run
    second: Run
    code: list[FileChange]
    settings: dict[str, list[str | None]]  # those that differ: the command, commit, GPUs, driver and so on
    env: dict[str, list[str | None]]  # variables that differ
    packages: dict[str, list[str | None]]  # versions that differ
    metrics: dict[str, list[Value | None]]  # the last value of each, whether or not it differs
    fingerprints: list[str | None]
    same_failure: bool | None  # None unless both failed in a way that has a fingerprint
    not_compared: dict[str, str]  # `code` or `packages`, and why


def side_by_side(first: Mapping[str, T], second: Mapping[str, T]) -> dict[str, list[T | None]]:
    return {name: [first.get(name), second.get(name)] for name in {**first, **second}}


def differing(first: Mapping[str, T], second: Mapping[str, T]) -> dict[str, list[T | None]]:
    return {name: pair for name, pair in side_by_side(first, second).items() if pair[0] != pair[1]}


def settings_of(record: Record) -> dict[str, str]:
    job, place, git, placement = record["job"], place_of(record), record["git"], record["placement"]
    inputs = placement["inputs"] if placement else {}
    values = {
        "command": shlex.join(job["command"]),
        "subfolder": job["subfolder"],
        "commit": git and git["commit"] and git["commit"][:12] + (" with changes" if git["dirty"] else ""),
        "target": place["target"],
        "venv": place["venv"],
        "conda": place["conda"],
        "gpus": placement and ", ".join(placement["gpu_names"]),
        "driver": placement and placement["driver"],
        "secrets": ", ".join(sorted(job["secrets"])),
        "timeout": job["timeout"] and f"{job['timeout']:g}s",
        "retries": job["retries"],
        "stop on": ", ".join(job["stop_on"]),
        "resumed": job["resume"],
        **{f"link {name}": path for name, path in place["links"].items()},
        **{f"input {i['name']}": f"{inputs.get(i['name'], i['source'])}:{i['path']}" for i in job["inputs"]},
    }
    return {name: str(value) for name, value in values.items() if value}


def env_changes(first: Record, second: Record) -> dict[str, list[str | None]]:
    """Compared as they are and masked afterwards, so that a changed token shows as changed."""
    was, now = ({**place_of(record)["env"], **record["job"]["env"]} for record in (first, second))
    return {
        name: [value and masked(name, value) for value in pair]
        for name, pair in sorted(differing(was, now).items())
    }


def _lines(data: bytes) -> list[str]:
    *whole, rest = data.decode(errors="backslashreplace").split("\n")
    return [f"{line}\n" for line in whole] + ([f"{rest}\n\\ No newline at end of file\n"] if rest else [])


def _patch(change: trees.Change, was: bytes, now: bytes) -> str | None:
    if b"\0" in was or b"\0" in now:
        return None
    names = (
        f"a/{change.path}" if change.old else "/dev/null",
        f"b/{change.path}" if change.new else "/dev/null",
    )
    return "".join(difflib.unified_diff(_lines(was), _lines(now), *names))


def code_changes(old: Code, new: Code) -> list[FileChange]:
    def as_file(entry: trees.Entry | None) -> trees.Entry | None:
        return entry if entry and entry.kind != trees.FOLDER else None

    every = (
        trees.Change(path, as_file(was), as_file(now))
        for path, was, now in changes(old, new, MAX_PATCH_BYTES)
    )
    files = [change for change in every if change.old or change.new]
    small = [c for c in files if all(entry.size <= MAX_PATCH_BYTES for entry in (c.old, c.new) if entry)]
    shown = small[:MAX_PATCHES]
    old.fetch(name for change in shown if change.old for name in change.old.objects())
    new.fetch(name for change in shown if change.new for name in change.new.objects())
    patches = {c.path: _patch(c, old.text_of(c.old), new.text_of(c.new)) for c in shown}
    return [FileChange(path=c.path, change=_kind(c), patch=patches.get(c.path)) for c in files]


def _kind(change: trees.Change) -> Literal["added", "removed", "modified", "mode"]:
    if not (change.old and change.new):
        return "added" if change.new else "removed"
    return "mode" if change.old.content == change.new.content else "modified"
