"""The data sets whose rows are known by their columns, in whichever kind of file they come."""

from collections.abc import Callable, Iterable
from pathlib import Path

from reelcap.base.errors import ReelcapError
from reelcap.datasets.annotations.columns import Columns, columns_hint
from reelcap.datasets.annotations.options import ReadOptions
from reelcap.datasets.annotations.records import Record, record_entries
from reelcap.datasets.annotations.rows import BadRow, Entry, LeftOut, Row
from reelcap.datasets.annotations.sets import charades, chat, didemo, msvd, vatex, webvid

RowReader = Callable[[Record, ReadOptions], Iterable[Row]]

# The first whose test passes reads the row. Other rows are read by the names of their columns.
LAYOUTS: list[tuple[Callable[[Columns], bool], RowReader]] = [
    (chat.is_chat, chat.read_chat),
    (vatex.is_vatex, vatex.read_vatex),
    (msvd.is_corpus, msvd.read_corpus),
    (msvd.is_chinese, msvd.read_chinese),
    (didemo.is_didemo, didemo.read_didemo),
    (webvid.is_webvid, webvid.read_webvid),
    (charades.is_charades, charades.read_charades),
]


def is_readable(columns: Columns) -> bool:
    """Whether rows with these columns have a clip and its captions."""
    return (columns.name_clips and columns.have_text) or _reader(columns) is not record_entries


def check_header(place: str, columns: Columns) -> None:
    """Raise ReelcapError if the header of a table is ambiguous, or has times that are not understood."""
    if columns.problem and _reader(columns) is record_entries:
        raise ReelcapError(f"{place}: {columns.problem}")


def read_records(path: Path, records: Iterable[Record | LeftOut], options: ReadOptions) -> list[Row]:
    """Return the rows of one file. Raises ReelcapError, with the columns found, if no record has a clip and captions.

    A file that only gives the split or the media of ids passes, since another may caption them.
    """
    rows: list[Row] = []
    read: RowReader = record_entries
    known, found, is_useful = None, dict[str, None](), False
    for record in records:
        if isinstance(record, LeftOut):
            rows.append(record)
            continue
        if record.columns is not known:  # rows mostly have the same columns
            known, read = record.columns, _reader(record.columns)
            found |= dict.fromkeys(record.fields)
            options.seen_columns |= dict.fromkeys(known.plain)
            describes = known.name_clips and ("split" in known.single or {"id", "media"} <= known.single.keys())
            is_useful = is_useful or describes or is_readable(known)
        try:
            rows += list(read(record, options))
        except BadRow as error:
            rows.append(error.at(record.place, str(record.meaning("id") or record.meaning("media") or "")))
    if known and not is_useful:
        raise ReelcapError(f"{path}: no row has both a clip and a caption: {columns_hint(found)}")
    if any(isinstance(row, Entry) and (row.start or row.end) for row in rows):
        return list(map(_with_times_or_left_out, rows))
    return rows


def _with_times_or_left_out(row: Row) -> Row:
    """Among rows with times, a label in their place is a mistake, and does not mean the whole video."""
    if isinstance(row, Entry) and row.no_span and not (row.start or row.end):
        return BadRow("not a time", row.no_span).at(row.place, row.key)
    return row


def _reader(columns: Columns) -> RowReader:
    return next((read for matches, read in LAYOUTS if matches(columns)), record_entries)
