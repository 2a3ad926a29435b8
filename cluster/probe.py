"""The check that runs on a node before it gets work. It imports next to nothing, so that it answers at once."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from reelcap.base.errors import ReelcapError
from reelcap.base.files import has_sha256
from reelcap.base.storage import Location, locate


class MarkerFile(NamedTuple):
    """A file that shows a folder to be the driver's, and not another of the same name."""

    folder: Location
    file: str
    sha256: str
    must_write: bool = False


def probe_node(markers: Sequence[MarkerFile]) -> str | None:
    """Return why this node cannot do the job, or None if it can."""
    if missing := [name for name in ("torch", "deepspeed") if not find_spec(name)]:
        return f"lacks {' and '.join(missing)}: install reelcap's dependencies there"
    for folder, file, digest, must_write in markers:
        try:
            if not has_sha256(locate(str(folder)) / file, digest):
                return f"does not see {folder}: mount it there under the same path, or use s3://"
        except (ReelcapError, OSError) as error:
            return f"cannot read {folder}: {error}"
        if must_write and isinstance(folder, Path) and not os.access(folder, os.W_OK):
            return f"cannot write {folder}: mount it writable there"
    return None
