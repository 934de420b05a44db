"""The lines around one line of an installed file."""

from __future__ import annotations

import os
from typing import Any

from orchestrator.agent.container.sources.environment import display_name, installed_file
from orchestrator.agent.container.sources.index import Indexes, PackageIndex
from orchestrator.agent.container.sources.source_text import read_source, require_between, shown
from orchestrator.protocol.errors import UsageError

MAX_CANDIDATES_LISTED = 20


def show(indexes: Indexes, package: str, file: str, line: int, context: int) -> dict[str, Any]:
    require_between("context", context, 0, 1000)
    path = installed_file(file) if os.path.isabs(file) else None
    path = path or _file_ending_in(indexes.of(package), os.path.normpath(file))
    lines = read_source(path).splitlines()
    if not 1 <= line <= len(lines):
        raise UsageError(
            f"{display_name(path)} has {len(lines)} lines, so there is no line {line}.",
            "If the number comes from a traceback, check that it was made with this version of the package.",
        )
    first = max(line - context, 1)
    return {
        "file": display_name(path),
        "path": path,
        "line": line,
        "first_line": first,
        "lines": [shown(text) for text in lines[first - 1 : line + context]],
    }


def _file_ending_in(index: PackageIndex, ending: str) -> str:
    for folder in (index.root, *index.package.folders):
        if (path := os.path.join(folder, ending)) in index.sources:
            return path
    candidates = [path for path in index.sources if path.endswith(f"/{ending}")]
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise UsageError(
            f"{len(candidates)} files of {index.package.name} are named {ending}.",
            _listing("Name one of them:", index, candidates),
        )
    if "/" in ending and (path_in_other_package := installed_file(f"/site-packages/{ending}")):
        return path_in_other_package
    namesakes = [path for path in index.sources if os.path.basename(path) == os.path.basename(ending)]
    raise UsageError(
        f"{index.package.name} has no file {ending}.",
        _listing("These have that name:", index, namesakes)
        if namesakes
        else "Check the name and `--package`.",
    )


def _listing(heading: str, index: PackageIndex, paths: list[str]) -> str:
    names = [index.short_name(path) for path in paths[:MAX_CANDIDATES_LISTED]]
    if len(paths) > len(names):
        names.append(f"and {len(paths) - len(names)} more")
    return "\n  ".join([heading, *names])
