"""Tells a working folder's copy of the code from the job's outputs, and deletes that copy."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import stat
from collections.abc import Iterator

from orchestrator.agent.container.folder import RunFolder
from orchestrator.agent.container.store import Store
from orchestrator.protocol import trees
from orchestrator.protocol.errors import SnapshotIncomplete
from orchestrator.protocol.files import locked

_MAX_LINKS_FOLLOWED = 40  # as in the kernel


def _is_untouched(path: str, entry: trees.Entry) -> bool:
    """This decides what is deleted, so both the time that we gave it and its content must be as they were."""
    found = os.lstat(path)
    if entry.kind == trees.LINK:
        return stat.S_ISLNK(found.st_mode) and os.readlink(path) == entry.content
    return (
        stat.S_ISREG(found.st_mode)
        and found.st_size == entry.size
        and found.st_mtime_ns % 10**9 == 0
        and bool(found.st_mode & stat.S_IXUSR) == (entry.kind == trees.PROGRAM)
        and list(map(trees.digest, trees.chunks_of(path))) == entry.objects()
    )


def _untouched(store: Store, snapshot: str, root: str) -> Iterator[tuple[str, bool]]:
    try:
        entries = trees.read_folder(store.load, snapshot)
    except SnapshotIncomplete:  # then nothing here could be made again, so it all counts as output
        return
    for name, entry in entries.items():
        path = os.path.join(root, name)
        with contextlib.suppress(OSError):
            if entry.kind != trees.FOLDER:
                if _is_untouched(path, entry):
                    yield path, False
            elif stat.S_ISDIR(os.lstat(path).st_mode):
                yield from _untouched(store, entry.content, path)
                yield path, True


def _links_beneath(root: str) -> Iterator[str]:
    folders = [root]
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    yield entry.path
                elif entry.is_dir():
                    folders.append(entry.path)


def _route(link: str) -> list[str]:
    """Each path on the way from a link to what it leads to, which comes last."""
    folder, name = os.path.split(link)
    ahead, passed, followed = [name], [], 0
    while ahead and followed < _MAX_LINKS_FOLLOWED:
        passed.append(path := os.path.normpath(os.path.join(folder, ahead.pop(0))))
        try:
            target = os.readlink(path)
        except OSError:
            folder = path
        else:
            folder = "/" if os.path.isabs(target) else folder
            ahead[:0] = target.split("/")
            followed += 1
    return passed


def linked(root: str, code: dict[str, bool]) -> set[str]:
    """The part of `code` without which a link of the job's would dangle, or lead to an emptied folder."""
    passed: set[str] = set()
    opened: set[str] = set()
    links = [link for link in _links_beneath(root) if link not in code] if code else []
    while links:
        route = _route(links.pop())
        passed.update(route)
        if (code.get(end := route[-1]) or end == root) and end not in opened:
            opened.add(end)
            inside = [path for path in code if path.startswith(f"{end}/")]
            passed.update(inside)
            links += filter(os.path.islink, inside)
    return passed & code.keys()


def code_in(store: Store, folder: RunFolder, *, linked_too: bool = False) -> dict[str, bool]:
    """The snapshot's untouched files and its folders, by real path: whether each is a folder.

    A folder comes after its contents. What the job's own links lead to counts as output instead.
    """
    root = os.path.realpath(folder.work)
    code = dict(_untouched(store, folder.order()["job"]["snapshot"], root))
    spared = set() if linked_too else linked(root, code)
    return {path: is_folder for path, is_folder in code.items() if path not in spared}


def prune(store: Store, folder: RunFolder, *, linked_too: bool = False) -> None:
    """Deletes the copy of the snapshot, which can be made again. The caller holds the folder's lock."""
    for path, is_folder in code_in(store, folder, linked_too=linked_too).items():
        with contextlib.suppress(OSError):  # a folder with outputs in it stays
            (os.rmdir if is_folder else os.unlink)(path)
    os.makedirs(folder.job_folder(), exist_ok=True)
    shutil.rmtree(folder.bundle, ignore_errors=True)


@contextlib.contextmanager
def if_idle(folder: RunFolder) -> Iterator[bool]:
    """Whether the run has its working folder, with no job or shell in it. If so, none enters meanwhile."""
    with contextlib.ExitStack() as locks:
        taken = False
        if os.path.isdir(folder.work):
            with contextlib.suppress(OSError):
                # A shell in the working folder holds the first.
                locks.enter_context(locked(folder.order_file, fcntl.LOCK_EX | fcntl.LOCK_NB))
                locks.enter_context(locked(folder.work))
                taken = True
        yield taken and not os.path.islink(folder.work) and not folder.is_in_use()


def prune_if_idle(store: Store, folder: RunFolder) -> None:
    with if_idle(folder) as idle:
        if idle:
            prune(store, folder)
