"""Reads a project's requirements.txt, pyproject.toml or uv.lock into a recipe.

The project itself is never in it: runs import their own snapshot, and an installed copy would go stale.
"""

from __future__ import annotations

import codecs
import os
import re
import shlex
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

from orchestrator.config.document import likely
from orchestrator.protocol.errors import UsageError
from orchestrator.protocol.files import read_bytes
from orchestrator.protocol.recipes import Recipe

SOURCES = ("uv.lock", "requirements.txt", "pyproject.toml")
_GENERATED = ".orchestrator-requirements.txt"
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[ =]*(.*)")
_LOCAL_PACKAGE = re.compile(
    r"(?:[\w.-]+ *@ *(?=\.|file:))?(?:file:(?://)?(?=\.))?"
    r"(?P<path>\.[^\[;#]*?|\w[^\[;#:@ ]*(?:/[^\[;#:@ ]*|\.whl|\.tar\.gz))"
    r"(?:#egg=[\w.-]+)?(?:\[(?P<extras>[^\]]*)\])? *(?P<marker>;.*)?"
)


def find(project: str, cwd: str) -> str:
    """The nearest list, from `cwd` up to the project's root. A pyproject.toml may be only settings."""
    folder, settings_only = cwd, None
    while True:
        for path in filter(os.path.isfile, (os.path.join(folder, name) for name in SOURCES)):
            if not path.endswith(".toml") or "project" in _toml(path):
                return path
            settings_only = settings_only or path
        if folder == project:
            break
        folder = os.path.dirname(folder)
    if settings_only:
        return settings_only
    raise UsageError(f"{project} has none of {', '.join(SOURCES)}.", "Write one, or name a file with --file.")


def _text(path: str) -> str:
    try:
        data = read_bytes(path)
        # PowerShell's `pip freeze >` writes UTF-16.
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return "\n".join(data.decode("utf-16" if wide else "utf-8-sig").splitlines()) + "\n"
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None


def _toml(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.", "Correct it.") from None


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name.strip()).lower()


def _extras(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def _declared(path: str, extras: Sequence[str]) -> Iterator[str]:
    """The dependencies in a pyproject.toml, as lines of a requirements file."""
    document = _toml(path)
    project, tools = document.get("project"), document.get("tool", {})
    if not isinstance(project, dict):
        raise UsageError(
            f"{path} has no [project] table to list its dependencies.",
            "List them in requirements.txt; from Poetry: poetry export -o requirements.txt",
        )
    if {"sources", "index"} & tools.get("uv", {}).keys():
        raise UsageError(
            f"{path} tells uv where to get its packages, and pip would get others.", "Run `uv lock` first."
        )
    lines = project.get("dependencies", [])
    if "dependencies" in project.get("dynamic", []):
        files = tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file")
        if not files:
            raise UsageError(f"{path} computes its dependencies.", "List them in requirements.txt.")
        lines = [f"-r {shlex.quote(file)}" for file in ([files] if isinstance(files, str) else files)]
    offered = {_normal(name): more for name, more in project.get("optional-dependencies", {}).items()}
    groups, wanted = [lines], list(dict.fromkeys(map(_normal, extras)))
    while groups or wanted:
        if not groups:
            if (extra := wanted.pop(0)) not in offered:
                raise UsageError(f"{path} has no extra {extra!r}.", likely(extra, offered))
            groups.append(offered[extra])
            offered[extra] = []  # extras may name each other
        group = groups.pop()
        if not isinstance(group, list) or not all(isinstance(line, str) for line in group):
            raise UsageError(f"The dependencies in {path} must be lists of strings.", "Correct them.")
        for line in group:
            own = re.match(r"\s*([\w.-]+)\s*\[([^\]]*)\]", line)
            if own and _normal(own[1]) == _normal(str(project.get("name"))):
                wanted += map(_normal, _extras(own[2]))
            else:
                yield line


class _Reader:
    def __init__(self, project: str, source: str, extras: Sequence[str]) -> None:
        self._project = project
        self._folder = os.path.dirname(source)  # where the installer will run
        self.recipe = Recipe(
            source=self._relative(source), requirements=None, extras=list(extras), texts={}, local_paths=[]
        )

    def _relative(self, path: str) -> str:
        relative = os.path.relpath(path, self._project)
        if relative.split("/")[0] == "..":
            raise UsageError(
                f"{os.path.normpath(path)} is outside the project, so it does not travel.",
                "Move it into the project, or `push` it and name it by its full path on the target.",
            )
        return relative

    def _note_local(self, path: str) -> None:
        self.recipe["local_paths"].append(self._relative(path))

    def lock(self, path: str) -> None:
        for file in (path, f"{self._folder}/pyproject.toml"):
            self.recipe["texts"][self._relative(file)] = _text(file)
        for package in _toml(path).get("package", []):
            for kind, where in package.get("source", {}).items():
                if kind in ("editable", "directory", "path") and where != "." and not os.path.isabs(where):
                    self._note_local(os.path.join(self._folder, where))

    def requirements(self, path: str, text: str) -> str:
        name = self._relative(path)
        if name not in self.recipe["texts"]:
            self.recipe["texts"][name] = ""  # files may include each other
            lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.replace("\\\n", "").splitlines())
            kept = [new for line in lines if line for new in self._rewrite(line, os.path.dirname(path))]
            self.recipe["texts"][name] = "".join(f"{line}\n" for line in kept)
        return name

    def declared(self, folder: str, extras: Sequence[str]) -> str:
        text = "\n".join(_declared(f"{folder}/pyproject.toml", extras))
        return self.requirements(f"{folder}/{'-'.join([*map(_normal, extras), _GENERATED])}", text)

    def _rewrite(self, line: str, beside: str) -> Iterator[str]:
        found = _OPTION.fullmatch(line)
        option, value = (found[1], found[2].strip("\"'")) if found else ("", line)
        is_relative = "://" not in value and not os.path.isabs(value)
        if option in ("-r", "--requirement", "-c", "--constraint") and is_relative:
            path = os.path.join(beside, value)
            self.requirements(path, _text(path))
        elif option in ("-f", "--find-links") and is_relative:
            nearby = os.path.join(beside, value)
            self._note_local(nearby if os.path.exists(nearby) else os.path.join(self._folder, value))
        elif option in ("", "-e", "--editable") and (package := _LOCAL_PACKAGE.fullmatch(value)):
            path = os.path.normpath(os.path.join(self._folder, package["path"]))
            if path in (self._folder, self._project):
                if not os.path.isfile(f"{path}/pyproject.toml"):
                    raise UsageError(
                        f"`{line}` is the project itself, and no pyproject.toml lists its dependencies.",
                        "Put them in place of that line. Runs import the project from their own snapshot.",
                    )
                listed = os.path.join(self._project, self.declared(path, _extras(package["extras"])))
                line = f"-r {shlex.quote(os.path.relpath(listed, beside))}"
            else:
                self._note_local(path)
                # Never editable: the folder that it is built from is gone afterwards.
                extras = f"[{package['extras']}]" if package["extras"] else ""
                line = f"./{os.path.relpath(path, self._folder)}{extras} {package['marker'] or ''}".strip()
        yield line


def read(project: str, source: str, extras: Sequence[str]) -> Recipe:
    reader = _Reader(project, source, extras)
    if source.endswith(".lock"):
        reader.lock(source)
    elif source.endswith(".toml"):
        reader.recipe["requirements"] = reader.declared(os.path.dirname(source), extras)
    elif extras:
        raise UsageError(f"{source} has no extras.", "Add --file pyproject.toml, or leave --extra out.")
    else:
        reader.recipe["requirements"] = reader.requirements(source, _text(source))
    return reader.recipe
