"""Accounting for every row of the annotations at the end of a build."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

from reelcap.datasets.annotations import Annotations, LeftOut
from reelcap.datasets.shards.manifest import LEFT_OUT_FILE, RowCounts

MISSING, UNUSABLE, BRIDGE = "missing media", "unusable media", "its source is in two splits"


def rows_left_out(annotations: Annotations, skipped: Mapping[str, tuple[str, str]]) -> list[LeftOut]:
    """The rows that the readers left out, and those of the `skipped` ids, each of which has a reason and a detail."""
    rows = [LeftOut(place, clip, *why) for clip, why in skipped.items() for place in annotations.rows[clip]]
    return [*annotations.left_out, *rows]


def count_rows(annotations: Annotations, stored: Sequence[str], left_out: Sequence[LeftOut]) -> RowCounts:
    kept = sum(len(annotations.rows[clip]) for clip in stored)
    reasons = dict(Counter(row.reason for row in left_out).most_common())
    return RowCounts(annotations.rows_read, kept, len(left_out), reasons, LEFT_OUT_FILE if left_out else None)


def list_rows(left_out: Sequence[LeftOut]) -> bytes:
    """As JSON Lines."""
    rows = ({"place": row.place, "id": row.id, "reason": row.reason, "detail": row.detail} for row in left_out)
    # A file name that is not UTF-8 holds lone surrogates, for which this writes JSON's own escapes.
    return "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows).encode(errors="backslashreplace")
