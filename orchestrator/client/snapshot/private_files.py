"""Files that stay on the laptop unless .orchignore names them."""

from __future__ import annotations

import re

_NAME = (
    r"(?i)\.env(rc|\.(?!(example|sample|template|dist)$).+)?|.+\.(env|p12|pfx|ppk)|id_(rsa|dsa|ecdsa|"
    r"ed25519)(_sk)?|\.netrc"
)
_KEY = rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----(\s|\\[rn])+[A-Za-z0-9+/:-]{8}"
_MAX_KEY_BYTES = 1 << 16


def is_private(name: str, first_chunk: bytes) -> bool:
    if re.fullmatch(_NAME, name):
        return True
    # Code that mentions a key must still travel, or the job would not run.
    plausible = (
        len(first_chunk) <= _MAX_KEY_BYTES and b"PRIVATE KEY" in first_chunk and not name.endswith(".py")
    )
    return plausible and re.search(_KEY, first_chunk) is not None
