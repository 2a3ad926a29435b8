"""The size and hash of a stored file."""

import hashlib
import io
from stat import S_ISREG
from typing import cast

from reelcap.base.storage import Location


def size_of(path: Location) -> int | None:
    """Return the size in bytes, or None if there is no such file."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size if S_ISREG(status.st_mode) else None


def sha256_of(path: Location) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()


def has_sha256(path: Location, digest: str) -> bool:
    return path.is_file() and sha256_of(path) == digest
