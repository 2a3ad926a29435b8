"""MSVD-CN's table of Chinese captions."""

import re
from collections.abc import Iterable

from reelcap.datasets.annotations.columns import Columns
from reelcap.datasets.annotations.records import Record, record_entries
from reelcap.datasets.annotations.rows import Entry, ReadOptions

_NUMBERED_FILE = re.compile(r"(vid\d+)(?:\.\w+)?")


def matches_record(columns: Columns) -> bool:
    return columns.by_name.keys() - {""} == {"id", "video_id", "sentence"}


def read_record(record: Record, options: ReadOptions) -> Iterable[Entry]:
    """A table of one's own with the same columns has other ids than `vid1.mp4`."""
    if found := _NUMBERED_FILE.fullmatch(str(record["video_id"]).strip().lower()):
        return [Entry(record.place, found[1], captions=[("zh", record["sentence"])])]
    return record_entries(record, options)
