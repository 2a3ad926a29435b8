"""Charades' CSV: `descriptions` holds the captions, with semicolons between. The actor's `script` is none."""

from reelcap.datasets.annotations.columns import Columns
from reelcap.datasets.annotations.records import Record, record_entries
from reelcap.datasets.annotations.rows import Entry, ReadOptions


def matches_record(columns: Columns) -> bool:
    return not columns.has_text and {"id", "script", "descriptions"} <= columns.by_name.keys()


def read_record(record: Record, options: ReadOptions) -> list[Entry]:
    written = record["descriptions"]
    captions = written.split(";") if isinstance(written, str) else written
    return record_entries(record.with_fields(options, captions=captions), options)
