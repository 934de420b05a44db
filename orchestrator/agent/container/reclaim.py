"""Gives disk space back. Nothing here follows a link, so linked data sets and inputs are never touched."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

from orchestrator.agent.container import pruning, workspace
from orchestrator.agent.container.folder import RunFolder
from orchestrator.agent.container.store import Store
from orchestrator.agent.file_trees import delete_tree, mount_points, size_of_tree
from orchestrator.protocol.errors import OrchestratorError
from orchestrator.protocol.files import locked, names_in
from orchestrator.protocol.reclaiming import Removal
from orchestrator.protocol.records import snapshots_in


class Reclaimer:
    """With `dry_run`, every method only measures."""

    def __init__(self, runs_dir: str, dry_run: bool) -> None:
        self._runs_dir = runs_dir
        self._dry_run = dry_run
        self._store = Store(runs_dir)
        self._trash = f"{self._store.path}/trash"

    def folders(self) -> list[RunFolder]:
        found = (RunFolder(self._runs_dir, name) for name in names_in(self._runs_dir) if name.isalnum())
        return [folder for folder in found if os.path.isfile(folder.order_file)]

    def discard(self, path: str) -> int:
        """Moves it out of sight first, so that an interruption leaves nothing half there."""
        size = size_of_tree(path)
        if not self._dry_run and os.path.isdir(path):
            os.makedirs(self._trash, exist_ok=True)
            os.rename(path, moved := f"{self._trash}/{os.urandom(6).hex()}")
            delete_tree(moved)
        return size

    def empty_trash(self) -> int:
        paths = [f"{self._trash}/{name}" for name in names_in(self._trash)]
        size = sum(map(size_of_tree, paths))
        if not self._dry_run:
            for path in paths:
                delete_tree(path)
        return size

    def _lineages(self) -> list[list[RunFolder]]:
        """For each shared working folder, its runs, from the first to the one that holds it."""
        resumed: dict[str, list[RunFolder]] = {}
        for folder in self.folders():
            if os.path.islink(folder.work) and os.path.isdir(folder.work):
                resumed.setdefault(workspace.holder_of(folder).id, []).append(folder)
        for earlier in resumed.values():
            earlier.sort(key=lambda run: os.lstat(run.order_file).st_mtime)
        return [[*earlier, RunFolder(self._runs_dir, holder)] for holder, earlier in resumed.items()]

    def obstacles(self, folders: list[RunFolder]) -> dict[str, str]:
        """For each run that must not be removed, what is using its folder."""
        mounts, found = mount_points(), {}
        for folder in folders:
            # A run that resumed it may know its paths.
            user = workspace.holder_of(folder) if os.path.isdir(folder.work) else folder
            inside = f"{os.path.realpath(folder.path)}/"
            if user.is_in_use():
                found[folder.id] = f"run {user.id}"
            elif mount := next((mount for mount in mounts if mount.startswith(inside)), None):
                found[folder.id] = f"the mount at {mount}"
        return found

    def remove(self, folders: list[RunFolder]) -> list[Removal]:
        """A shared working folder goes only with the last of the runs that share it."""
        leaving, lineages = {folder.id for folder in folders}, self._lineages()
        lineage_of = {member.id: members for members in lineages for member in members}
        removals = []
        for folder in folders:
            staying = [member for member in lineage_of.get(folder.id, []) if member.id not in leaving]
            outputs = size_of_tree(folder.work)
            removal = Removal(
                id=folder.id,
                bytes=size_of_tree(folder.path) - (outputs if staying else 0),
                output_bytes=0 if staying else max(0, outputs - self._code_in(folder)),
                files_with=staying[-1].id if staying else None,
            )
            removals.append(removal)
        if not self._dry_run:
            for members in lineages:
                if leaving & {member.id for member in members}:
                    self._hand_back(members[-1], [m for m in members if m.id not in leaving])
            for folder in folders:
                self._remove(folder)
        return removals

    def _hand_back(self, holder: RunFolder, staying: list[RunFolder]) -> None:
        if not staying:
            return
        heir = staying[-1]
        with locked(holder.work):
            if heir.id != holder.id:
                self._move_work(holder, heir)
            for member in staying[:-1]:
                os.symlink(f"../{heir.id}/work", new := f"{member.work}.{os.urandom(6).hex()}")
                os.replace(new, member.work)

    def _move_work(self, holder: RunFolder, heir: RunFolder) -> None:
        """The two may have run different code, so what the outputs link to is made again from the heir's."""
        pruning.prune(self._store, holder, linked_too=True)
        os.unlink(heir.work)
        os.rename(holder.work, heir.work)
        with contextlib.suppress(OrchestratorError):  # its snapshot may be lost
            workspace.restore(self._store, heir.order()["job"]["snapshot"], heir.work)
            pruning.prune(self._store, heir)

    def _remove(self, folder: RunFolder) -> None:
        for snapshot in self.released_by(folder):
            self._store.release(snapshot)
        # Its supervisor may still be tidying, and would make folders again behind us.
        with locked(folder.work) if os.path.isdir(folder.work) else contextlib.nullcontext():
            self.discard(folder.path)

    def released_by(self, folder: RunFolder) -> list[str]:
        """Its snapshots, unless someone has asked for them since it was launched."""
        with contextlib.suppress(FileNotFoundError):
            launched = os.stat(folder.order_file).st_mtime
            return [name for name in snapshots_of(folder) if self._store.last_wanted(name) <= launched]
        return []

    def _code_in(self, folder: RunFolder) -> int:
        with contextlib.suppress(OrchestratorError):
            if not os.path.islink(folder.work):
                code = pruning.code_in(self._store, folder)
                return sum(size_of_tree(path) for path, is_folder in code.items() if not is_folder)
        return 0

    def prune(self, folder: RunFolder) -> int:
        """The copy of the code that a lost run, or `shell --run`, left in a working folder."""
        with pruning.if_idle(folder) as idle, contextlib.suppress(OrchestratorError):
            size = self._code_in(folder) + size_of_tree(folder.bundle) if idle else 0
            if size and not self._dry_run:
                pruning.prune(self._store, folder)
            return size
        return 0

    def drop_spares(self, projects: Iterable[str] | None) -> int:
        every = [f"{self._store.spares}/{name}" for name in names_in(self._store.spares)]
        size = 0
        for spares in every if projects is None else {workspace.spares_of(self._store, p) for p in projects}:
            if os.path.isdir(spares):
                with locked(spares):
                    for name in names_in(spares):
                        with contextlib.suppress(FileNotFoundError):  # a launch took it
                            size += self.discard(f"{spares}/{name}")
        return size


def snapshots_of(folder: RunFolder) -> list[str]:
    with contextlib.suppress(OrchestratorError):  # a power cut can leave the order empty
        return snapshots_in(folder.order()["job"])
    return []
