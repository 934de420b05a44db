"""What is installed for the running interpreter, found without importing any of it."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import site
import sys
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.agent.container.sources.stamps import stamp
from orchestrator.protocol.errors import UsageError

MAX_SOURCE_BYTES = 32 << 20
INSTALL_FOLDER = re.compile(r".*/(?:site|dist)-packages/")


class Module(NamedTuple):
    """A module or a package. A namespace package has no `file`, and a plain module no `folders`."""

    name: str
    file: str | None
    folders: tuple[str, ...]

    @property
    def root(self) -> str:
        """The folder that holds its top-level package."""
        path = self.folders[0] if self.folders else self.file or ""
        for _ in self.name.split("."):
            path = os.path.dirname(path)
        return path

    @property
    def is_standard_library(self) -> bool:
        return self.root.removesuffix("/lib-dynload") == os.path.dirname(os.__file__)

    def submodule(self, name: str) -> Module | None:
        full_name = f"{self.name}.{name}"
        paths = [os.path.join(folder, name) for folder in self.folders]
        for path in paths:
            if os.path.isfile(f"{path}/__init__.py"):
                return Module(full_name, f"{path}/__init__.py", (path,))
            if os.path.isfile(f"{path}.py"):
                return Module(full_name, f"{path}.py", ())
        folders = tuple(filter(os.path.isdir, paths))
        return Module(full_name, None, folders) if folders else None


def find_module(name: str) -> Module | None:
    parts = name.split(".")
    module = _find_top_level(parts[0]) if all(part.isidentifier() for part in parts) else None
    for part in parts[1:]:
        module = module and module.submodule(part)
    return module


def _find_top_level(name: str) -> Module | None:
    # Not importlib.util.find_spec, which prefers what this process has imported.
    for finder in sys.meta_path:
        spec = finder.find_spec(name, None) if hasattr(finder, "find_spec") else None
        if spec and (spec.has_location or spec.submodule_search_locations):
            folders = tuple(filter(os.path.isdir, spec.submodule_search_locations or ()))
            return Module(name, spec.origin if spec.has_location else None, folders)
    return None


def require_package(name: str) -> Module:
    """By the name that is imported, or the one that is installed (`PyYAML`)."""
    package = find_module(name.replace("-", "_")) or next(_modules_of_distribution(name), None)
    if package:
        return package
    import difflib

    likely = difflib.get_close_matches(_normalise(name), package_versions(), n=1)
    raise UsageError(
        f"No package named {name!r} is installed for {sys.executable}.",
        f"Did you mean `--package {likely[0]}`?" if likely else "Check `--package` and the target's `venv`.",
    )


def module_name_of(path: str) -> str | None:
    """The name under which this environment imports that file, which may be named as on another machine."""
    parts = os.path.splitext(path)[0].split("/")
    if parts[-1] == "__init__":
        parts.pop()
    if installed := INSTALL_FOLDER.match(path):
        return ".".join(parts[installed[0].count("/") :])
    for start in range(len(parts)):
        module = find_module(".".join(parts[start:]))
        if module and module.file and os.path.realpath(module.file) == os.path.realpath(path):
            return module.name
    return None


def installed_file(path: str) -> str | None:
    """This environment's copy of a file that a traceback names, perhaps from another machine."""
    if os.path.isabs(path) and os.path.isfile(path):
        return path if os.path.getsize(path) <= MAX_SOURCE_BYTES else None
    module = find_module(module_name_of(path) or "")
    return module.file if module and module.file and module.file.endswith(".py") else None


def display_name(path: str) -> str:
    """From its top-level package down, as in `torch/fx/node.py`; the whole path if it is in none."""
    if installed := INSTALL_FOLDER.match(path):
        return path[installed.end() :]
    module = find_module(module_name_of(path) or "")
    return os.path.relpath(module.file, module.root) if module and module.file else path


def installation_stamp() -> list[int]:
    """Changes when a package is installed or removed, or the environment is made anew."""
    places = [sys.executable, site.getusersitepackages(), *sys.path, *_in_import_folders(".pth")]
    return [stamp(place) for place in places]


@functools.cache
def package_versions() -> dict[str, str]:
    """Cached for the life of the worker, which ends when `installation_stamp` changes."""
    versions: dict[str, str] = {}
    for name, version, _ in _distributions():
        versions.setdefault(name, version)
    return dict(sorted(versions.items()))


def _distributions() -> Iterator[tuple[str, str, str]]:
    """Name, version and metadata folder, which installers name NAME-VERSION."""
    for path in _in_import_folders(".dist-info", ".egg-info"):
        name, _, version = os.path.splitext(os.path.basename(path))[0].partition("-")
        if version:
            yield _normalise(name), version.partition("-py")[0], path


def _modules_of_distribution(wanted: str) -> Iterator[Module]:
    for name, _, folder in _distributions():
        if name == _normalise(wanted):
            for listing in ("top_level.txt", "RECORD"):
                with contextlib.suppress(OSError), open(f"{folder}/{listing}", errors="replace") as lines:
                    names = {re.split(r"[/,\s]|\.py,", line)[0] for line in lines}
                    public_first = sorted(names - {"__pycache__"}, key=lambda top: (top[:1] == "_", top))
                    yield from filter(None, map(find_module, public_first))


def _in_import_folders(*suffixes: str) -> Iterator[str]:
    for folder in sys.path:
        with contextlib.suppress(OSError):
            yield from (f"{folder}/{name}" for name in sorted(os.listdir(folder)) if name.endswith(suffixes))


def _normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
