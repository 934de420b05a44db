"""Keeps a `pip install -e` of the project from standing in for the snapshot, which would run other code."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil

from orchestrator.protocol.files import names_in, read_bytes


def _packages_in(root: str) -> list[str]:
    with contextlib.suppress(OSError):
        return [
            name
            for name in os.listdir(root)
            if name.isidentifier() and os.path.exists(f"{root}/{name}/__init__.py")
        ]
    return []


def _redirections(env: dict[str, str]) -> str:
    """The text of the files by which the environment imports from elsewhere."""
    prefix = os.path.dirname(os.path.dirname(shutil.which("python3", path=env["PATH"]) or ""))
    texts = []
    for home in (prefix, f"{prefix}/local", os.path.expanduser("~/.local")):
        for site in glob.glob(f"{glob.escape(home)}/lib/python3*/*-packages"):
            for name in names_in(site):
                if name.endswith((".pth", ".egg-link")) or (
                    name.startswith("__editable__") and name.endswith(".py")
                ):
                    with contextlib.suppress(OSError):
                        texts.append(os.fsdecode(read_bytes(f"{site}/{name}")))
    return "\n".join(texts)


def shadowed_roots(work: str, env: dict[str, str]) -> list[str]:
    """The folders of the snapshot with a package that the environment would import from another checkout."""
    packages = {root: names for root in (work, f"{work}/src") if (names := _packages_in(root))}
    text = _redirections(env) if packages else ""
    folders = re.findall(r"^/.*", text, re.MULTILINE)

    def is_redirected(name: str) -> bool:
        return f"'{name}': '/" in text or any(
            os.path.exists(f"{folder}/{name}/__init__.py") for folder in folders
        )

    return [root for root, names in packages.items() if any(map(is_redirected, names))]
