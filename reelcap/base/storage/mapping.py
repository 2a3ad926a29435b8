"""Tables that the processes of a node share in memory."""

import hashlib
import mmap
import shutil
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Location


def map_checked(path: Location, sha256: str) -> mmap.mmap:
    """Map a file into memory, from S3 through a temporary file. Raises ReelcapError if it is missing or altered."""
    if not path.is_file():
        raise ReelcapError(f"{path} is not there: every node must see the shards and the output under one path")
    with ExitStack() as files:
        file: IO[bytes] = files.enter_context(path.open("rb"))
        if not isinstance(path, Path):
            remote, file = file, files.enter_context(TemporaryFile())
            shutil.copyfileobj(remote, file)
            file.seek(0)
        if hashlib.file_digest(file, "sha256").hexdigest() != sha256:  # type: ignore[call-overload]
            raise ReelcapError(f"{path} has changed since the run began: the same command makes it again")
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
