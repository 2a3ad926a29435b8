"""Charades' CSV: `descriptions` holds the captions, with semicolons between. The actor's `script` is none."""

from reelcap.datasets.annotations.columns import Columns
from reelcap.datasets.annotations.options import ReadOptions
from reelcap.datasets.annotations.records import Record, record_entries
from reelcap.datasets.annotations.rows import Entry


def matches_record(columns: Columns) -> bool:
    return not columns.have_text and {"id", "script", "descriptions"} <= columns.plain.keys()


def read_record(record: Record, options: ReadOptions) -> list[Entry]:
    written = record["descriptions"]
    captions = written.split(";") if isinstance(written, str) else written
    return record_entries(record.changed(options, captions=captions), options)
