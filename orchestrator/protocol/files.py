"""State on disk: atomic writes, locks and private folders."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import stat
from collections.abc import Iterator
from typing import Any

from orchestrator.protocol.errors import OrchestratorError


def write_atomically(path: str, data: bytes, *, mode: int = 0o600, durable: bool = True) -> None:
    """Readers see the old file or the new one. With `durable`, so does a machine that lost power."""
    temporary = f"{path}.{os.urandom(6).hex()}.tmp"
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        remove(temporary)
        raise


def make_durable(path: str) -> None:
    """Waits until a file, or the names in a folder, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_json(path: str, value: Any, *, mode: int = 0o600, durable: bool = True) -> None:
    write_atomically(path, json.dumps(value).encode() + b"\n", mode=mode, durable=durable)


def read_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def read_json(path: str, default: Any = None) -> Any:
    """The file's value, or `default` if it is missing or damaged."""
    try:
        return json.loads(read_bytes(path))
    except (FileNotFoundError, ValueError, RecursionError):
        return default


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def size_of(path: str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def acquire(path: str, how: int = fcntl.LOCK_EX) -> int:
    """Locks a file or folder until the descriptor closes. With LOCK_NB, raises BlockingIOError if taken."""
    descriptor = os.open(path, os.O_RDONLY if os.path.isdir(path) else os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, how)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


@contextlib.contextmanager
def locked(path: str, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = acquire(path, how)
    try:
        yield
    finally:
        os.close(descriptor)


def is_locked(path: str) -> bool:
    """Whether some process holds `path` exclusively."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def private_folder(path: str) -> str:
    """Makes a folder that only this user can enter, safely even inside a shared one."""
    os.makedirs(path, 0o700, exist_ok=True)
    found = os.lstat(path)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise OrchestratorError(f"{path} is not a private folder of yours.", "Remove it and try again.")
    return path
