"""What `env sync` is to install."""

from __future__ import annotations

from typing import TypedDict


class Recipe(TypedDict):
    """Paths are relative to the project."""

    source: str  # the file that the user thinks of as the list
    requirements: str | None  # the file for pip; None where uv installs from `source`
    extras: list[str]
    texts: dict[str, str]  # files to put over the snapshot's, with the project itself taken out
    local_paths: list[str]  # packages that are built or installed from the snapshot
