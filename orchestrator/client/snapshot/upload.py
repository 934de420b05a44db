"""Works out which objects a target lacks, and packs them."""

from __future__ import annotations

from typing import Any, NamedTuple

from isal import isal_zlib  # writes zlib's format, three times as fast

from orchestrator.client.snapshot.scan import Snapshot
from orchestrator.protocol import trees
from orchestrator.protocol.errors import OrchestratorError


class FileChanged(OrchestratorError):
    pass


class Piece(NamedTuple):
    """Where an object's bytes are: in a file, or (without a path) among the snapshot's folders."""

    name: str
    path: str | None
    offset: int
    size: int


def pieces(snapshot: Snapshot, base: tuple[str, dict[str, bytes]] | None = None) -> list[Piece]:
    """The snapshot's objects, less those that it has in the same places as `base`."""
    base_id, base_folders = base or (None, {})
    folders = {**base_folders, **snapshot.folders}
    found = {
        name: Piece(name, None, 0, len(data))
        for name, data in snapshot.folders.items()
        if name not in base_folders
    }
    for path, old, new in trees.changes(folders.__getitem__, base_id, snapshot.id):
        if new and new.kind != trees.FOLDER:
            kept = set(old.objects()) if old else set()
            for index, name in enumerate(new.objects()):
                if name not in kept:
                    offset = index * trees.CHUNK_BYTES
                    found.setdefault(
                        name, Piece(name, path, offset, min(trees.CHUNK_BYTES, new.size - offset))
                    )
    return list(found.values())


def read(snapshot: Snapshot, piece: Piece) -> bytes:
    if piece.path is None:
        return snapshot.folders[piece.name]
    try:
        with open(f"{snapshot.root}/{piece.path}", "rb", buffering=0) as file:
            file.seek(piece.offset)
            data = file.read(piece.size)
    except FileNotFoundError:
        data = b""
    if trees.digest(data) != piece.name:
        raise FileChanged(
            f"{piece.path} keeps changing while it is sent.",
            "List it in .orchignore, or let its writer finish.",
        )
    return data


def pack(objects: list[bytes]) -> tuple[dict[str, Any], bytes]:
    """The arguments and payload of `snapshots.put`."""
    data = b"".join(objects)
    # Weights and archives do not shrink, and trying is slower than sending them.
    middle = data[len(data) // 2 :][:16384]
    compressed = len(data) > 4096 and len(isal_zlib.compress(middle, 1)) < 0.7 * len(middle)
    arguments = {"sizes": [len(item) for item in objects], "compressed": compressed, "commit": []}
    return arguments, isal_zlib.compress(data, 1) if compressed else data
