"""Working folders: made from a snapshot, or taken over from an earlier run."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import stat

from orchestrator.agent.container import pruning
from orchestrator.agent.container.folder import RunFolder
from orchestrator.agent.container.store import Store
from orchestrator.protocol import trees
from orchestrator.protocol.errors import NotFound, OrchestratorError, SnapshotIncomplete
from orchestrator.protocol.files import locked, names_in
from orchestrator.protocol.records import Order


def spares_of(store: Store, project: str) -> str:
    return f"{store.spares}/{trees.digest(os.fsencode(project))}"


def make_spare(runs_dir: str, project: str, snapshot: str) -> None:
    """Copies the snapshot ahead of need, so that the next launch only patches what was edited."""
    store = Store(runs_dir)
    spares = spares_of(store, project)
    os.makedirs(spares, exist_ok=True)
    with locked(spares, fcntl.LOCK_EX | fcntl.LOCK_NB):
        building = f"{spares}/.building"
        shutil.rmtree(building, ignore_errors=True)
        if not names_in(spares):
            try:
                os.mkdir(building)
                trees.patch(store.load, building, None, snapshot)
                os.rename(building, f"{spares}/{snapshot}.{_boot_id()}")
            finally:
                shutil.rmtree(building, ignore_errors=True)


def _boot_id() -> str:
    with contextlib.suppress(FileNotFoundError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return ""


def _patch_spare(store: Store, order: Order, destination: str) -> bool:
    spares = spares_of(store, order["project"])
    for name in names_in(spares):
        base, _, boot = name.partition(".")
        with contextlib.suppress(FileNotFoundError, SnapshotIncomplete):
            if base:
                os.rename(f"{spares}/{name}", destination)
                # One from before a reboot may never have reached the disk whole.
                if boot == _boot_id():
                    trees.patch(store.load, destination, base, order["job"]["snapshot"])
                    return True
        shutil.rmtree(destination, ignore_errors=True)
    return False


def entry_at(store: Store, snapshot: str, path: str) -> trees.Entry | None:
    entry = trees.Entry(trees.FOLDER, 0, snapshot)
    for name in [] if path == "." else path.split("/"):
        children = trees.read_folder(store.load, entry.content) if entry.kind == trees.FOLDER else {}
        if name not in children:
            return None
        entry = children[name]
    return entry


def check_out(store: Store, snapshot: str, destination: str) -> None:
    shutil.rmtree(destination, ignore_errors=True)
    os.mkdir(destination)
    try:
        trees.patch(store.load, destination, None, snapshot)
    except SnapshotIncomplete:
        store.heal()
        raise


def create(store: Store, folder: RunFolder, order: Order) -> None:
    staging = f"{folder.work}.new"
    shutil.rmtree(staging, ignore_errors=True)
    if not _patch_spare(store, order, staging):
        check_out(store, order["job"]["snapshot"], staging)
    os.rename(staging, folder.work)


def holder_of(folder: RunFolder) -> RunFolder:
    """The run that has this one's working folder now: itself, or the last one to resume it."""
    if not os.path.isdir(folder.work):
        raise NotFound(
            f"Run {folder.id} has no working folder.", f"`orchestrator show {folder.id}` may say why."
        )
    return RunFolder(folder.runs_dir, os.path.basename(os.path.dirname(os.path.realpath(folder.work))))


def idle_holder_of(folder: RunFolder) -> RunFolder:
    holder = holder_of(folder)
    if holder.is_in_use():
        raise OrchestratorError(
            f"Run {holder.id} is still using the working folder.", f"First: orchestrator stop {holder.id}"
        )
    return holder


def take_over(store: Store, folder: RunFolder, earlier: RunFolder) -> None:
    """Moves an earlier run's working folder here. A link stays behind, so that paths in checkpoints hold."""
    holder = idle_holder_of(earlier)
    with locked(holder.work):
        if os.path.islink(holder.work):
            raise OrchestratorError(f"Another run has just resumed run {holder.id}.")
        pruning.prune(store, holder, linked_too=True)  # or it would stand in for this run's code
        os.rename(holder.work, folder.work)
        os.symlink(f"../{folder.id}/work", holder.work)


def restore(store: Store, snapshot: str, root: str) -> None:
    """Puts back the snapshot's files wherever the job has left nothing of its own."""
    for name, entry in trees.read_folder(store.load, snapshot).items():
        path = os.path.join(root, name)
        if not os.path.lexists(path):
            trees.apply(store.load, trees.Change(name, None, entry), root)
        if entry.kind == trees.FOLDER and stat.S_ISDIR(os.lstat(path).st_mode):
            restore(store, entry.content, path)


def links_of(folder: RunFolder, order: Order) -> dict[str, str]:
    """The links that we put into the working folder, by their path in it."""
    links = {name: os.path.expanduser(target) for name, target in order["place"]["links"].items()}
    for wanted in order["job"]["inputs"]:
        source = RunFolder(folder.runs_dir, order["placement"]["inputs"][wanted["name"]])
        with contextlib.suppress(OrchestratorError):
            path = os.path.join(order["job"]["subfolder"], "inputs", wanted["name"])
            links[path] = os.path.normpath(os.path.join(source.job_folder(), wanted["path"]))
    return links


def add_links(folder: RunFolder, order: Order) -> None:
    for wanted in order["job"]["inputs"]:
        source = RunFolder(folder.runs_dir, order["placement"]["inputs"][wanted["name"]])
        holder = holder_of(source)
        with contextlib.suppress(OSError):  # now, or its copy of the code would vanish from under this run
            pruning.prune_if_idle(Store(folder.runs_dir), holder)
        if not os.path.exists(os.path.join(source.job_folder(), wanted["path"])):
            raise OrchestratorError(
                f"Run {source.id} left no {wanted['path']} for the input {wanted['name']}."
            )
    for name, target in links_of(folder, order).items():
        path = os.path.join(folder.work, name)
        if os.path.islink(path):
            os.unlink(path)
        elif os.path.isdir(path) and set(os.listdir(path)) <= {".gitkeep", ".keep", ".gitignore"}:
            shutil.rmtree(path)
        elif os.path.exists(path):
            raise OrchestratorError(
                f"The project has its own {name}, where the link to {target} should go.",
                "List it in .orchignore, or give the link another name.",
            )
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(target, path)
