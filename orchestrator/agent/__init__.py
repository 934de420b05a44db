"""All that runs on the far side.

On a full disk, Python before 3.13.1 can leave half of a compiled module behind, and never imports it again.
Every agent's process starts by importing this package, so this is where that is healed.
"""

from __future__ import annotations

import contextlib
import os
from importlib.machinery import SourceFileLoader
from types import CodeType

_get_code = SourceFileLoader.get_code


def _get_code_despite_damage(loader: SourceFileLoader, name: str) -> CodeType | None:
    try:
        return _get_code(loader, name)
    except EOFError:
        from importlib.util import cache_from_source

        with contextlib.suppress(OSError):
            os.unlink(cache_from_source(loader.path))
        return compile(loader.get_data(loader.path), loader.path, "exec", dont_inherit=True)


SourceFileLoader.get_code = _get_code_despite_damage  # type: ignore[assignment,method-assign]
