"""A file of each clip's own scores, as JSON Lines."""

import json

from reelcap.base.errors import ReelcapError
from reelcap.base.files import output_file, write_result
from reelcap.base.storage import Address, Location, locate
from reelcap.eval.scores import ClipScores


def per_clip_file(name: Address | None) -> Location | None:
    """Raises ReelcapError if writing it would replace a file of another kind, or an edited one."""
    return None if name is None else output_file(locate(name), _is_per_clip)


def write_per_clip(file: Location, scored: ClipScores) -> None:
    rows = (json.dumps({"id": clip, **own}, ensure_ascii=False) + "\n" for clip, own in scored.by_clip().items())
    try:
        write_result(file, "".join(rows).encode())
    except OSError as error:
        raise ReelcapError(f"Cannot write {file}: {error.strerror or error}") from error


def _is_per_clip(head: bytes) -> bool:
    return head.startswith(b'{"id": "') and b'", "cider": ' in head
