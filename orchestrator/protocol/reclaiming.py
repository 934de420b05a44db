"""What `rm` and `gc` report. These annotations are evaluated on Python 3.9."""

from typing import Optional, TypedDict


class Removal(TypedDict):
    id: str
    bytes: int
    output_bytes: int  # the part of that which the job wrote in its working folder
    files_with: Optional[str]  # a run that shares its working folder, and keeps it


class Freed(TypedDict):
    """Bytes, in one container."""

    copies: int  # of code, in finished runs' folders and in folders made ahead of a launch
    code: int  # snapshots that nothing refers to
    caches: int
    leftovers: int  # old agents, and what an interrupted removal or deploy left


class Tidied(TypedDict):
    freed: Freed
    caches_used_by: Optional[str]  # a live run, for which the compile caches were left
