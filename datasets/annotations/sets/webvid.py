"""WebVid's CSV: the caption is in `name`, and the file is `videoid`, in the folder `page_dir` or not."""

from collections.abc import Iterator

from reelcap.datasets.annotations.columns import Columns
from reelcap.datasets.annotations.records import Record, record_entries
from reelcap.datasets.annotations.rows import Entry, ReadOptions


def matches_record(columns: Columns) -> bool:
    has_own = not columns.by_name.keys().isdisjoint(("page_dir", "contenturl"))
    return not columns.has_text and has_own and {"videoid", "name"} <= columns.by_name.keys()


def read_record(record: Record, options: ReadOptions) -> Iterator[Entry]:
    for entry in record_entries(record.with_fields(options, caption=record["name"]), options):
        if options.media and not entry.media:
            entry.media = options.in_subfolder(record["page_dir"], entry.key)
        yield entry
