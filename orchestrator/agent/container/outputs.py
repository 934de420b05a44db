"""What a job made: its working folder, less the snapshot and the links that we put there."""

from __future__ import annotations

import contextlib
import errno
import fnmatch
import os
import re
from collections.abc import Iterator

from orchestrator.agent.container import pruning, workspace
from orchestrator.agent.container.folder import RunFolder
from orchestrator.agent.container.store import Store
from orchestrator.protocol.copying import sending
from orchestrator.protocol.copying.items import Item
from orchestrator.protocol.files import names_in

# Where outputs go that a job wrote outside the subfolder in which it started.
_ELSEWHERE = "_project"
_LOG = re.compile(r"\.(log|txt|out|err|csv|tsv|jsonl|wandb)$|tfevents[^/]*$")


def being_written(root: str) -> set[str]:
    """The files beneath `root` that some process has open for writing."""
    found = set()
    for pid in filter(str.isdigit, names_in("/proc")):
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(f"/proc/{pid}/fd")):
                with contextlib.suppress(OSError):
                    path = os.readlink(entry.path)
                    # The link's own mode is that of the descriptor.
                    if path.startswith(f"{root}/") and os.lstat(entry.path).st_mode & 0o200:
                        found.add(path)
    return found


class Outputs:
    def __init__(self, store: Store, folder: RunFolder) -> None:
        self.holder = workspace.holder_of(folder)
        self.root = os.path.realpath(self.holder.work)
        self.live = self.holder.is_in_use()
        order = self.holder.order()
        self._subfolder = order["job"]["subfolder"]
        self._links = set(workspace.links_of(self.holder, order))
        code, start = pruning.code_in(store, self.holder, linked_too=True), len(self.root) + 1
        linked = pruning.linked(self.root, code)
        self._code = {path[start:]: is_folder for path, is_folder in code.items() if path not in linked}
        self._linked_code = {path[start:] for path in linked}

    def _is_ours(self, path: str) -> bool:
        if path in self._links:
            return os.path.islink(f"{self.root}/{path}")
        return self._code.get(path) is False or os.path.basename(path) == "__pycache__"

    def select(self, pattern: str | None) -> Iterator[Item]:
        """All outputs, or those at a path or glob that is relative to where the job started."""
        for item in self._found(pattern):
            path = item["path"]
            if item["kind"] == "folder" and (path in self._code or path == self._subfolder):
                continue
            if item["kind"] == "link" and os.path.isabs(item["source"]):
                item["source"] = self._relative_link(path, item["source"])
            if item["kind"] == "file" and self.live and _LOG.search(path):
                item["kind"] = "log"
            item["is_code"] = path in self._linked_code
            if self._subfolder:
                inside = path.startswith(f"{self._subfolder}/")
                item["path"] = path[len(self._subfolder) + 1 :] if inside else f"{_ELSEWHERE}/{path}"
            yield item

    def _found(self, pattern: str | None) -> Iterator[Item]:
        wanted = os.path.normpath(os.path.join(self._subfolder, pattern)) if pattern else "."
        if wanted.split("/")[0] in ("", ".."):
            return
        if os.path.lexists(os.path.join(self.root, wanted)):
            yield from {item["path"]: item for item in sending.within_limits(self._at(wanted))}.values()
            return
        # Matched against the outputs themselves, so that `**` wanders into no linked data set.
        for item in sending.walk(self.root, "", self._is_ours):
            if _fits(wanted.split("/"), item["path"].split("/")):
                yield item

    def _at(self, wanted: str) -> Iterator[Item]:
        """A link on the way that stays in the working folder comes as a link, with what it leads to."""
        parts = wanted.split("/")
        for count in range(1, len(parts) + 1):
            link = "/".join(parts[:count])
            actual = os.path.realpath(f"{self.root}/{link}")
            if _is_loop(f"{self.root}/{link}"):
                yield sending.describe(self.root, link)[0]
                return
            if os.path.islink(f"{self.root}/{link}") and actual.startswith(f"{self.root}/"):
                yield {**sending.describe(self.root, link)[0], "source": self._relative_link(link, actual)}
                yield from self._at(os.path.join(os.path.relpath(actual, self.root), *parts[count:]))
                return
        if self._code.get(wanted) is not False:
            yield from sending.walk(self.root, "" if wanted == "." else wanted, self._is_ours)

    def _relative_link(self, path: str, target: str) -> str:
        """A link such as `last -> $PWD/step-900` should hold on the laptop too."""
        actual = os.path.realpath(target)
        inside = actual.startswith(f"{self.root}/")
        return os.path.relpath(actual, os.path.dirname(f"{self.root}/{path}")) if inside else target


def _is_loop(path: str) -> bool:
    """As `ln -s best ckpt/best` makes."""
    try:
        os.stat(path)
    except OSError as error:
        return error.errno == errno.ELOOP
    return False


def _fits(pattern: list[str], parts: list[str]) -> bool:
    """Whether a glob matches this path, or a folder above it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _fits(pattern[1:], parts) or _fits(pattern, parts[1:])
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _fits(pattern[1:], parts[1:])
