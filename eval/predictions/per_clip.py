"""A file of each clip's own scores, as JSON Lines."""

import json
from math import isnan

from reelcap.base.files import output_file
from reelcap.base.storage import Address, Location, locate
from reelcap.eval.predictions.files import unzipped_head, write_maybe_zipped
from reelcap.eval.scores import ClipScores


def per_clip_file(name: Address | None) -> Location | None:
    """Raises ReelcapError if writing it would replace a file of another kind, or an edited one."""
    return None if name is None else output_file(locate(name), _is_per_clip)


def write_per_clip(file: Location, scored: ClipScores) -> None:
    rows = (
        {"id": clip} | {name: None if isnan(value) else value for name, value in own.items()}
        for clip, own in scored.by_clip().items()
    )
    write_maybe_zipped(file, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode())


def _is_per_clip(head: bytes) -> bool:
    return (head := unzipped_head(head)).startswith(b'{"id": "') and b'", "cider": ' in head
