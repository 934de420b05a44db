"""Which files belong to the project. Git decides, and .orchignore has the last word."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import subprocess
from collections.abc import Iterable
from typing import TYPE_CHECKING

from orchestrator.protocol.errors import OrchestratorError, UsageError
from orchestrator.protocol.files import read_bytes, write_atomically
from orchestrator.protocol.records import Git

if TYPE_CHECKING:
    import pathspec

_ALWAYS_IGNORED = ["__pycache__/", ".DS_Store"]


def project_root(cwd: str) -> str:
    folder = cwd
    while not (os.path.isfile(f"{folder}/.git") or os.path.exists(f"{folder}/.git/HEAD")):
        if folder == (folder := os.path.dirname(folder)):
            return cwd
    return folder


def _start_git(root: str, *arguments: str) -> subprocess.Popen[bytes]:
    # Inside a git hook these would point at another repository.
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    pipe = subprocess.PIPE
    try:
        return subprocess.Popen(
            ["git", "-C", root, *arguments], stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=env
        )
    except FileNotFoundError:
        raise OrchestratorError(
            "There is no `git` on this machine.", "Install it: it lists the project's files."
        ) from None


class Rules:
    """The project's .orchignore."""

    def __init__(self, root: str) -> None:
        self.text = ""
        try:
            with (
                contextlib.suppress(FileNotFoundError),
                open(f"{root}/.orchignore", encoding="utf-8-sig") as file,
            ):
                self.text = file.read()
        except UnicodeDecodeError:
            raise UsageError(f"{root}/.orchignore is not UTF-8 text.", "Save it as UTF-8.") from None
        self.patterns = [
            line.rstrip() for line in self.text.splitlines() if line.strip() and not line.startswith("#")
        ]
        self.exceptions = [pattern[1:] for pattern in self.patterns if pattern.startswith("!")]

    @staticmethod
    def _compile(patterns: list[str]) -> pathspec.GitIgnoreSpec:
        import pathspec

        try:
            return pathspec.GitIgnoreSpec.from_lines(patterns)
        except (ValueError, re.error) as error:
            raise UsageError(
                f".orchignore has a bad pattern: {error}", "Its syntax is that of .gitignore."
            ) from None

    @functools.cached_property
    def _spec(self) -> pathspec.GitIgnoreSpec:
        return self._compile(self.patterns)

    def excludes(self, path: str) -> bool:
        return bool(self.patterns) and self._spec.match_file(path)

    def names(self, path: str) -> bool:
        """Whether a `!` line asks for this very file, rather than for all that is in some folder."""
        import fnmatch

        specific = [
            pattern
            for pattern in self.exceptions
            if (last := pattern.rpartition("/")[2]).strip("*?.")
            and fnmatch.fnmatchcase(os.path.basename(path), last)
        ]
        return bool(specific) and self._compile(specific).match_file(path)


def _is_anchored(pattern: str) -> bool:
    return "/" in pattern.rstrip("/") and not pattern.startswith("**/")


class Listing:
    """Git runs while the caller does something else."""

    def __init__(self, root: str, rules: Rules, home: str, *, nested: bool = False) -> None:
        self._root = root
        self._rules = rules
        self._nested = nested
        repository = (
            []
            if os.path.lexists(f"{root}/.git")
            else [f"--git-dir={_empty_repository(root, home)}", "--work-tree=."]
        )
        patterns = [
            pattern for pattern in rules.patterns if not (nested and _is_anchored(pattern.lstrip("!")))
        ]
        own_state = [f"/{os.path.relpath(home, root)}/"] if home.startswith(f"{root}/") else []
        excludes = [f"--exclude={pattern}" for pattern in (*_ALWAYS_IGNORED, *patterns, *own_state)]
        self._files = _start_git(root, *repository, "ls-files", "-zcot", "--exclude-standard", *excludes)
        self._status = None
        if not (repository or nested):
            options = ["--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "-uno"]
            self._status = _start_git(root, "--no-optional-locks", "status", *options)
        self._untracked = False

    def paths(self) -> list[str]:
        """Files, and the folders of submodules and nested repositories."""
        output, complaint = self._files.communicate()
        if self._files.returncode or b"Permission denied" in complaint:
            raise UsageError(
                f"git cannot list the files of {self._root}: {complaint.decode(errors='replace').strip()}",
                "Mend that, or list what cannot be read in .orchignore.",
            )
        self._untracked = output.startswith(b"? ")
        paths = [entry[2:].rstrip("/") for entry in os.fsdecode(output).split("\0")[:-1]]
        return paths if self._nested else [*paths, *self._asked_for()]

    def _asked_for(self) -> Iterable[str]:
        """Git does not look inside an ignored folder, so `!data/small.jsonl` needs a look of our own."""
        for pattern in filter(_is_anchored, self._rules.exceptions):
            import glob

            for match in glob.iglob(
                pattern.strip("/"), root_dir=self._root, recursive=True, include_hidden=True
            ):
                path = os.path.join(self._root, match)
                is_folder = os.path.isdir(path) and not os.path.islink(path)
                inside = (
                    [f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names]
                    if is_folder
                    else [path]
                )
                relative = (os.path.relpath(found, self._root) for found in inside)
                yield from (
                    name for name in relative if not {"..", ".git", "__pycache__"} & set(name.split("/"))
                )

    def git(self) -> Git | None:
        """Call after `paths`."""
        if self._status is None:
            return None
        lines = self._status.communicate()[0].splitlines()
        commit = next(
            (line.split()[2].decode() for line in lines if line.startswith(b"# branch.oid ")), "(initial)"
        )
        changed = any(not line.startswith(b"#") for line in lines)
        return Git(commit=None if commit == "(initial)" else commit, dirty=changed or self._untracked)


def _empty_repository(root: str, home: str) -> str:
    """Lets git list a folder that is no repository, with its .gitignore files."""
    if root in ("/", os.path.realpath(os.path.expanduser("~"))):
        raise UsageError(
            f"The project would be all of {root}, private files included.",
            "Change to your project's folder. For a command that needs no files, use `orchestrator exec`.",
        )
    path = f"{home}/cache/empty.git"
    for folder in ("objects", "refs"):
        os.makedirs(f"{path}/{folder}", exist_ok=True)
    head = b"ref: refs/heads/main\n"
    if not os.path.exists(f"{path}/HEAD") or read_bytes(f"{path}/HEAD") != head:
        write_atomically(f"{path}/HEAD", head, durable=False)
    return path
